"""Fresh virtual environments that borrow this one's libraries, so that installing needs no network."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from command_line import Finished

ROOT = Path(__file__).resolve().parent.parent
_OURS = re.compile(r"modelsizer|\.pth$")
_EXTRA = re.compile(r"torch|transformers")


class Environment:
    """It starts with no modelsizer, and with the transformers extra only if asked."""

    def __init__(self, folder, with_extra=False):
        venv.create(folder, symlinks=True)
        self.folder = folder
        borrowed = folder / "borrowed"
        borrowed.mkdir()
        libraries = [Path(entry) for entry in reversed(sys.path) if entry.endswith("site-packages")]
        for name, path in {path.name: path for library in libraries for path in library.iterdir()}.items():
            if not _OURS.search(name) and (with_extra or not _EXTRA.match(name)):
                (borrowed / name).symlink_to(path)
        (Path(sysconfig.get_path("purelib", vars={"base": folder})) / "borrowed.pth").write_text(str(borrowed))

    def run(self, program, *arguments, cwd=None):
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PYTEST"))}
        command = [self.folder / "bin" / program, *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd or self.folder, env=variables, capture_output=True, text=True)
        return Finished(done.returncode, done.stdout, done.stderr)

    def module(self, *arguments, cwd=None):
        """Run `python -m ...`, which must succeed."""
        finished = self.run("python", "-m", *arguments, cwd=cwd)
        assert finished.code == 0, finished.out + finished.err
        return finished

    def install(self, *sources):
        self.module("pip", "install", "--no-index", "--no-build-isolation", "--no-compile", *sources)
        return self

    def uninstall(self, name):
        self.module("pip", "uninstall", "--yes", name)

    def modelsizer(self, *arguments):
        return self.run("modelsizer", *arguments)


def copy_sources(folder):
    """What a clone holds of the project, uncommitted changes included."""
    for name in ("core", "plugins"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "registry.yaml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder
