"""The HTML report. Every figure is worked out here; `page.html` only lays them out."""
