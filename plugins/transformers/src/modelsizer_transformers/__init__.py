"""Any other architecture, built by transformers on the meta device."""
