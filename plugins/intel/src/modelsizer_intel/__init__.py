"""Finds Intel GPUs."""
