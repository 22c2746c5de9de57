"""GGUF files, real or predicted."""
