"""Public names that are imported on first use, so that a command pays only for those that it needs."""

from collections.abc import Callable, Mapping
from importlib import import_module


def lazy_getattr(owner: str, names_by_module: Mapping[str, str]) -> Callable[[str], object]:
    """A `__getattr__` for the module `owner`. The keys are modules of this package, with their names between spaces."""
    modules = {name: module for module, names in names_by_module.items() for name in names.split()}

    def attribute(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {owner!r} has no attribute {name!r}")
        module = import_module(f"modelsizer.{modules[name]}")
        found = module if modules[name] == name else getattr(module, name)
        setattr(import_module(owner), name, found)
        return found

    return attribute
