"""Mixture-of-experts decoders."""
