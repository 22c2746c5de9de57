"""Whether a model runs on some hardware, and how. The engine plugins decide; this package asks them."""
