"""How big a model is, whether it runs on your hardware and with which settings, before you download it."""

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
from modelsizer.lazy import lazy_getattr

if TYPE_CHECKING:
    from modelsizer.hardware.probing import devices
    from modelsizer.inspecting.answer import Inspection, inspect
    from modelsizer.planning.fit import fit
    from modelsizer.planning.quants import Quants, quants
    from modelsizer.scanning.answer import Scan, scan
    from modelsizer.sizing.answer import Size, size
    from modelsizer.values.hardware import Hardware
    from modelsizer.values.plan import Plan
else:
    __getattr__ = lazy_getattr(
        __name__,
        {
            "hardware.probing": "devices",
            "inspecting.answer": "Inspection inspect",
            "planning.fit": "fit",
            "planning.quants": "Quants quants",
            "scanning.answer": "Scan scan",
            "sizing.answer": "Size size",
            "values.hardware": "Hardware",
            "values.plan": "Plan",
        },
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
    "Scan",
    "SettingsError",
    "Size",
    "UnknownError",
    "UsageError",
    "devices",
    "fit",
    "inspect",
    "quants",
    "scan",
    "size",
]


def __dir__() -> list[str]:
    return __all__
