"""Lists a model's parameters as its checkpoint would name them."""

import re

import torch
from transformers import PreTrainedModel
from transformers.core_model_loading import revert_weight_conversion

from modelsizer.plugin import Part, Role, UnknownError, Weight
from modelsizer_transformers.parts import part_finder

_EXPERTS = re.compile(r"(?<!shared_)experts\.")
_ONE_EXPERT = re.compile(r"(?<=experts\.)(expert_)?\d+(?=\.)")
_PER_TOKEN_KEYS = ("num_experts_per_tok", "num_experts_per_token", "top_k_experts", "moe_topk", "moe_k")


def read_weights(model: PreTrainedModel) -> tuple[Weight, ...]:
    part_of = part_finder(model)
    by_part: dict[Part, dict[str, torch.Tensor]] = {}
    for name, parameter in model.named_parameters():
        by_part.setdefault(part_of(name), {})[name] = parameter
    weights: dict[str, Weight] = {}
    for part, parameters in by_part.items():
        for name, tensor in revert_weight_conversion(model, parameters).items():
            folded = _ONE_EXPERT.sub("*", name)
            shape, copies = tuple(tensor.shape), 1
            if folded in weights:
                copies += weights[folded].copies
            if not _EXPERTS.search(name):
                weights[folded] = Weight(name=folded, shape=shape, part=part)
                continue
            if folded == name:
                copies, shape = shape[0], shape[1:]
            active = min(copies, experts_per_token(model))
            weights[folded] = Weight(
                name=folded, shape=shape, part=part, role=Role.EXPERT_UP, copies=copies, active=active
            )
    return tuple(weights.values())


def experts_per_token(model: PreTrainedModel) -> int:
    settings = model.config.get_text_config(decoder=True)
    for key in _PER_TOKEN_KEYS:
        if count := getattr(settings, key, None):
            return int(count[0] if isinstance(count, list) else count)
    raise UnknownError("The number of experts that a token uses is not stated.")
