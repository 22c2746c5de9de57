"""Rewrites the generated parts of the repository from the plugins' pyproject.toml files."""

import textwrap
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
REGISTRY_MARK = "\nfirst_party:\n"
TABLE_MARK = "<!-- `make generated` writes the rest of this page. -->\n"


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
    return _by_hand("registry.yaml", REGISTRY_MARK) + "\n".join(lines) + "\n"


def model_types() -> str:
    rows, count = [], 0
    for folder, project in projects().items():
        if names := sorted(project.get("entry-points", {}).get("modelsizer.v1.architectures", ())):
            rows.append(f"| `{folder}` | {project['description']} | {', '.join(f'`{name}`' for name in names)} |")
            count += len(names)
    table = "\n".join(["| Plugin | Covers | `model_type` |", "| --- | --- | --- |", *rows])
    return _by_hand("docs/models.md", TABLE_MARK) + f"\nThere are {count} native types.\n\n{table}\n"


def _by_hand(name: str, mark: str) -> str:
    """The start of a file, up to and with the mark after which it is generated."""
    return (ROOT / name).read_text(encoding="utf-8").partition(mark)[0] + mark


def generated() -> dict[Path, str]:
    return {ROOT / "registry.yaml": registry(), ROOT / "docs/models.md": model_types()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
