"""Finds the GPU of a Mac."""
