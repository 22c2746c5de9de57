"""The frozen values that pass between the core and its plugins."""
