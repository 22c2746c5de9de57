"""GGUF files, real or predicted."""

from modelsizer.plugin import Checkpoint, Files, hookimpl
from modelsizer_gguf import reading


@hookimpl
def read_checkpoint(files: Files) -> Checkpoint | None:
    return reading.read(files)
