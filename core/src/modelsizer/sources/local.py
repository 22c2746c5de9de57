"""A folder on this machine."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import attrs

from modelsizer.errors import NotFoundError
from modelsizer.values.model import Origin

T = TypeVar("T")


@attrs.frozen
class LocalFile:
    path: Path

    @property
    def label(self) -> str:
        return str(self.path)

    @property
    def size_bytes(self) -> int:
        return self.path.stat().st_size

    def read(self, start: int, length: int) -> bytes:
        with self.path.open("rb") as stream:
            stream.seek(start)
            return stream.read(length)


class LocalFiles:
    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self._folder = Path(origin.folder or ".")
        self.names = sorted(path.name for path in self._folder.iterdir() if path.is_file())

    def open(self, name: str) -> LocalFile:
        path = self._folder / name
        if not path.is_file():
            raise NotFoundError(f"{path}: the file is missing. Download it.")
        return LocalFile(path)

    def map(self, parse: Callable[[str], T], names: Sequence[str]) -> list[T]:
        return [parse(name) for name in names]
