"""Reads safetensors checkpoints from their headers."""
