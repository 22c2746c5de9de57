"""Safetensors checkpoints, real or predicted.

Each hook imports its own modules, so that reading a checkpoint does not pay for predicting one.
"""

from modelsizer.plugin import Checkpoint, Files, FileSet, Model, Scheme, hookimpl


@hookimpl
def read_checkpoint(files: Files) -> Checkpoint | None:
    from modelsizer_safetensors.reading.checkpoint import read

    return read(files)


@hookimpl
def group_files(files: Files) -> tuple[FileSet, ...]:
    from modelsizer_safetensors.reading.grouping import group

    return group(files)


@hookimpl
def quantize(model: Model, scheme: Scheme) -> Checkpoint | None:
    from modelsizer_safetensors.predicting import predict

    return predict(model, scheme)


@hookimpl
def quant_names() -> tuple[str, ...]:
    from modelsizer_safetensors.predicting.recipes import NAMED

    return ("fp32", "fp16", *NAMED)
