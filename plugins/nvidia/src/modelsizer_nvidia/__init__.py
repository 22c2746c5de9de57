"""Finds NVIDIA GPUs."""
