"""Qwen's vision-language models and their image and video tokens."""
