"""Safetensors checkpoints, real or predicted.

Each hook imports its own modules, so that reading a checkpoint does not pay for predicting one.
"""

from modelsizer.plugin import Checkpoint, Files, hookimpl


@hookimpl
def read_checkpoint(files: Files) -> Checkpoint | None:
    return None
