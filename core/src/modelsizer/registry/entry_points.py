"""Entry points, read straight from the metadata folders on `sys.path`.

importlib.metadata would do this, but importing it (with email, zipfile and csv) adds a sixth to a command's time.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_SECTION = re.compile(r"^\[(.+)\]\s*$", re.M)
_ENTRY = re.compile(r"^([^#;=\s][^=\n]*?)[ \t]*=[ \t]*([\w.]+(?::[\w.]+)?)", re.M)
_METADATA_FILES = {".dist-info": "METADATA", ".egg-info": "PKG-INFO"}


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
    for folder in _metadata_folders():
        declared = _text(folder / "entry_points.txt")
        if group_prefix not in declared:
            continue
        fields = dict(
            reversed(re.findall(r"^(Name|Version): *(\S+)", _text(folder / _METADATA_FILES[folder.suffix]), re.M))
        )
        distribution = normalized(fields.get("Name", folder.name.partition("-")[0]))
        sections = () if distribution in seen else _SECTION.split(declared)[1:]
        seen.add(distribution)
        for group, body in zip(sections[::2], sections[1::2], strict=True):
            for name, target in _ENTRY.findall(body) if group.startswith(group_prefix) else ():
                yield EntryPoint(
                    distribution, fields.get("Version", ""), group.removeprefix(group_prefix), name, target
                )


def normalized(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")


def _metadata_folders() -> Iterator[Path]:
    for entry in sys.path:
        try:
            names = os.listdir(entry or ".")  # noqa: PTH208 - a Path for each of hundreds of names is slow
        except OSError:
            continue
        yield from (Path(entry, name) for name in names if name.endswith(tuple(_METADATA_FILES)))


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
