"""Builds the class that a config names, with no memory behind its weights."""

import copy
from typing import Any

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel

from modelsizer.plugin import Config, Origin, UnknownError

# For a config that names no class: the fullest model of its type first.
_USUAL_CLASSES: tuple[Any, ...] = (
    transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING,
    transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
    transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING,
    transformers.MODEL_MAPPING,
)


def build(config: Config, trusted: Origin | None) -> PreTrainedModel | None:
    if config.model_type not in transformers.CONFIG_MAPPING:
        return None
    values = copy.deepcopy({**config.defaults, **config.values})
    settings = transformers.CONFIG_MAPPING[config.text("model_type")].from_dict(values)
    model_class = _model_class(config, settings)
    with torch.device("meta"):
        model: PreTrainedModel = model_class._from_config(settings, dtype=torch.float32, experts_implementation="eager")
    return model.eval()


def _model_class(config: Config, settings: PreTrainedConfig) -> Any:
    named = "" if config.path else next(iter(config.texts("architectures")), "")
    if named and hasattr(transformers, named):
        return getattr(transformers, named)
    for classes in _USUAL_CLASSES:
        if type(settings) in classes:
            return classes[type(settings)]
    raise UnknownError(f"{config.file}: transformers has no model for {config.model_type!r}.")
