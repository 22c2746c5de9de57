"""Hatchling hooks that fold the core and every first-party plugin into the root distribution."""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement


class MergedMetadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        root = Path(self.root)
        dependencies: set[str] = set()
        groups: dict[str, dict[str, str]] = {}
        for path in [root / "core/pyproject.toml", *sorted(root.glob("plugins/*/pyproject.toml"))]:
            project = tomllib.loads(path.read_text(encoding="utf-8"))["project"]
            dependencies.update(line for line in project["dependencies"] if Requirement(line).name != "modelsizer")
            for group, entries in project.get("entry-points", {}).items():
                if twice := groups.setdefault(group, {}).keys() & entries.keys():
                    raise ValueError(f"{path}: another plugin already claims {sorted(twice)} in {group}")
                groups[group].update(entries)
        metadata["dependencies"] = sorted(dependencies)
        metadata["entry-points"] = groups


class BundledPlugins(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        sources = sorted(root.glob("plugins/*/src"))
        if version == "editable":
            self.build_config.dev_mode_dirs = [str(folder) for folder in (root / "core/src", *sources)]
            return
        # Under the core's own folder, a bundled plugin shares no file with a copy installed alone.
        for source in sources:
            for package in source.glob("modelsizer_*"):
                build_data["force_include"][str(package)] = f"modelsizer/_bundled/{package.name}"
