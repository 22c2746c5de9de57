"""Turns a MODEL argument into files. Only this package reads a model's files or the network."""

from pathlib import Path

from modelsizer.errors import NotFoundError
from modelsizer.options import SourceOptions
from modelsizer.sources.local import LocalFiles
from modelsizer.values.files import Files
from modelsizer.values.model import Origin


def open_source(model: str, options: SourceOptions) -> Files:
    path = Path(model).expanduser()
    if path.is_dir():
        return LocalFiles(Origin(name=model, folder=str(path)))
    if path.is_file():
        return LocalFiles(Origin(name=model, folder=str(path.parent), file=path.name))
    raise NotFoundError(f"{model}: no such file or folder. Check the path.")
