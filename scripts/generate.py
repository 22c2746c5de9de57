"""Rewrites the generated parts of the repository from the plugins' pyproject.toml files."""

import textwrap
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
REGISTRY_MARK = "\nfirst_party:\n"


def projects() -> dict[str, dict[str, Any]]:
    paths = sorted(ROOT.glob("plugins/*/pyproject.toml"))
    return {path.parent.name: tomllib.loads(path.read_text(encoding="utf-8"))["project"] for path in paths}


def registry() -> str:
    lines = []
    for folder, project in projects().items():
        lines += [f"  {project['name']}:", f"    source: plugins/{folder}"]
        for group, entries in project.get("entry-points", {}).items():
            names = f"{group.rpartition('.')[2]}: [{', '.join(sorted(entries))}]"
            lines += textwrap.wrap(
                names, 120, initial_indent=" " * 4, subsequent_indent=" " * 6, break_on_hyphens=False
            )
    by_hand = (ROOT / "registry.yaml").read_text(encoding="utf-8").partition(REGISTRY_MARK)[0]
    return by_hand + REGISTRY_MARK + "\n".join(lines) + "\n"


def generated() -> dict[Path, str]:
    return {ROOT / "registry.yaml": registry()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
