"""For the tests of a plugin."""

from modelsizer.kit.recording import Recording

__all__ = ["Recording"]
