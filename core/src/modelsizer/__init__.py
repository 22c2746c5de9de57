"""How big a model is, whether it runs on your hardware and with which settings, before you download it."""

from importlib import import_module
from typing import TYPE_CHECKING

from modelsizer.errors import (
    AccessError,
    ConfigError,
    DamagedFileError,
    ModelSizerError,
    NetworkError,
    NotFoundError,
    PluginError,
    SettingsError,
    UnknownError,
    UsageError,
)

__version__ = "0.1.0"
__all__ = [
    "AccessError",
    "ConfigError",
    "DamagedFileError",
    "Hardware",
    "Inspection",
    "ModelSizerError",
    "NetworkError",
    "NotFoundError",
    "Plan",
    "PluginError",
    "Quants",
    "SettingsError",
    "Size",
    "UnknownError",
    "UsageError",
    "devices",
    "fit",
    "inspect",
    "quants",
    "size",
]

# Each function is imported on first use, so that a command pays only for its own.
_MODULES = {
    "Inspection": "inspecting.answer",
    "Plan": "values.plan",
    "Hardware": "values.hardware",
    "devices": "hardware.probing",
    "Size": "sizing.answer",
    "fit": "planning.fit",
    "inspect": "inspecting.answer",
    "Quants": "planning.quants",
    "quants": "planning.quants",
    "size": "sizing.answer",
}

if TYPE_CHECKING:
    from modelsizer.hardware.probing import devices
    from modelsizer.inspecting.answer import Inspection, inspect
    from modelsizer.planning.fit import fit
    from modelsizer.planning.quants import Quants, quants
    from modelsizer.sizing.answer import Size, size
    from modelsizer.values.hardware import Hardware
    from modelsizer.values.plan import Plan
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'modelsizer' has no attribute {name!r}")
        return getattr(import_module(f"modelsizer.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
