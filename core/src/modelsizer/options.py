"""The keyword arguments that every library function shares."""

from collections.abc import Callable, Mapping
from typing import TypedDict


class SourceOptions(TypedDict, total=False):
    """How a MODEL argument is fetched, and who may describe it."""

    revision: str | None
    mirror: str | None
    timeout: float
    """Seconds."""
    retries: int
    backoff: float
    """Seconds before the first retry."""
    jobs: int | None
    offline: bool
    progress: Callable[[int, int], None] | None
    """Called with the files read so far, and their number."""
    plugin: str | None
    """The distribution to prefer where several claim one name."""
    plugins: Mapping[str, object] | None
    """Plugin objects by the name that each claims. They come before any installed plugin."""
    trust_remote_code: bool
