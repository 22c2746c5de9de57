"""Models with vision or audio towers, and their image and video tokens."""
