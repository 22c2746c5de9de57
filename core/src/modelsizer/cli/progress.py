"""A bar on stderr while many files are read."""

import sys

_LEAST_FILES = 4  # fewer are read in a blink
_CELLS = 20


def show_progress(done: int, total: int) -> None:
    """Draws over itself, and leaves an empty line when all is done."""
    if total < _LEAST_FILES:
        return
    line = f"Reading headers [{'#' * (_CELLS * done // total):<{_CELLS}}] {done}/{total}"
    print(f"\r{line}" if done < total else f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)
