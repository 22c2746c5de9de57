"""Entry points, read straight from the metadata folders on `sys.path`.

importlib.metadata would do this, but importing it (with email, zipfile and csv) adds a sixth to a command's time.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_METADATA_FILES = {"dist-info": "METADATA", "egg-info": "PKG-INFO"}


class EntryPoint(NamedTuple):
    distribution: str
    version: str
    group: str
    """Without the prefix that was asked for."""
    name: str
    target: str


def entry_points(group_prefix: str) -> Iterator[EntryPoint]:
    """Of a distribution that is installed twice, only the one that Python would import."""
    seen = set()
    for folder, metadata_file in _metadata_folders():
        declared = _text(f"{folder}/entry_points.txt")
        if group_prefix not in declared:
            continue
        fields = dict(reversed(_pairs(_text(f"{folder}/{metadata_file}").partition("\n\n")[0], ":")))
        distribution, version = normalized(fields.get("Name", folder)), fields.get("Version", "")
        if distribution in seen:
            continue
        seen.add(distribution)
        for section in f"\n{declared}".split(f"\n[{group_prefix}")[1:]:
            group, _, body = section.partition("\n[")[0].partition("]")
            yield from (EntryPoint(distribution, version, group, *entry) for entry in _pairs(body, "="))


def normalized(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")


def _metadata_folders() -> Iterator[tuple[str, str]]:
    """Each with the name of the file in it that holds the distribution's name."""
    for entry in sys.path:
        with suppress(OSError):
            for name in os.listdir(entry or "."):  # noqa: PTH208 - a Path for each of hundreds of names is slow
                if metadata_file := _METADATA_FILES.get(name.rpartition(".")[2]):
                    yield f"{entry or '.'}/{name}", metadata_file


def _pairs(lines: str, separator: str) -> list[tuple[str, str]]:
    parts = (line.partition(separator) for line in lines.splitlines() if not line.startswith(("#", ";")))
    return [(key.strip(), value.strip()) for key, found, value in parts if found]


def _text(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read().decode(errors="replace").replace("\r", "")
    except OSError:
        return ""
