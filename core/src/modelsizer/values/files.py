"""The files of a model as a format plugin sees them, local or remote alike."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from modelsizer.values.model import Origin

T = TypeVar("T")


class File(Protocol):
    @property
    def label(self) -> str:
        """What to call it in an error."""

    @property
    def size_bytes(self) -> int:
        """Costs a remote file no request once any part has been read."""

    def read(self, start: int, length: int) -> bytes:
        """Up to `length` bytes; fewer only at the end of the file. Each call may be a request, so read ahead."""


class Files(Protocol):
    @property
    def origin(self) -> Origin:
        """Where they are, and the file or variant that was asked for."""

    @property
    def names(self) -> Sequence[str]:
        """Every file, as sorted relative paths with forward slashes."""

    def open(self, name: str) -> File:
        """Raises `NotFoundError` for a file that is not there."""

    def map(self, parse: Callable[[str], T], names: Sequence[str]) -> list[T]:
        """Call `parse` on each name, in parallel where that helps. The first error cancels the rest."""
