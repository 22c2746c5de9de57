"""Keys that published configs carry and that transformers does not read."""

import json

from modelsizer.blocks.module import Module
from modelsizer.config import Config


def warn_if_changed(model: Module, config: Config, **usual: object) -> None:
    """Warn of each key that the file sets to something else. The model's own code may build other shapes from it."""
    for key, value in usual.items():
        if key in config and config.get(key) != value:
            model.warn(
                f"{config.field(key)} is taken as {json.dumps(value)}, as transformers takes it. "
                "If the model's own code obeys it, the figures differ."
            )
