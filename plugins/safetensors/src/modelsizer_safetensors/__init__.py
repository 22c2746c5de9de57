"""Safetensors checkpoints, real or predicted."""
