"""Predicts the 16-bit GGUF that llama.cpp's converter would write for a config."""
