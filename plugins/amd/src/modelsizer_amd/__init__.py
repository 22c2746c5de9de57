"""Finds AMD GPUs."""
