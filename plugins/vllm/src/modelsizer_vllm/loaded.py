"""The bytes that each of a model's weights takes once vLLM has loaded it, before any split."""

import re
from collections import Counter
from collections.abc import Sequence

from modelsizer.plugin import Architecture, Checkpoint, Part, Role, StoredTensor, UnknownError, Weight

Loaded = dict[Weight, int]
NEVER_LOADED = (Part.DRAFT, Part.UNUSED)
TABLES = (Role.EMBEDDING, Role.LAYER_EMBEDDING, Role.HEAD)
VOCABULARY_MULTIPLE = 64
_FLOAT_BYTES = {"F32": 4, "F16": 2, "BF16": 2}
_WRAPPERS = re.compile(r"\b(?:model|language_model|vision_model)\.")
_EXPERT_INDEX = re.compile(r"experts\.\d+")
_LAYER_INDEX = re.compile(r"layers\.(\d+)\.")
_EXTRAS = re.compile(r"(?:^|\.)(?:mtp\w*|lm_head|rotary_emb)\.")


def loaded_bytes(checkpoint: Checkpoint, architecture: Architecture, float_bytes: int) -> Loaded:
    """`float_bytes` is the width that unquantized tensors are cast to."""
    loaded: Counter[Weight] = Counter()
    by_name: Counter[str] = Counter()
    for tensor in checkpoint.tensors:
        if tensor.weight is None:
            by_name[_EXPERT_INDEX.sub("experts.*", tensor.name)] += _in_memory(tensor, float_bytes)
        else:
            loaded[tensor.weight] += _in_memory(tensor, float_bytes)
    if not loaded:
        loaded = _assign(by_name, architecture)
    return {weight: size for weight, size in loaded.items() if weight.part not in NEVER_LOADED}


def is_quantized(weight: Weight, size_bytes: int) -> bool:
    return size_bytes < 2 * weight.elements


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def padded_rows(table: Weight) -> int:
    return round_up(table.shape[0], VOCABULARY_MULTIPLE)


def _in_memory(tensor: StoredTensor, float_bytes: int) -> int:
    if tensor.bytes == tensor.parameters * _FLOAT_BYTES.get(tensor.dtype, 0):
        return tensor.parameters * float_bytes
    if tensor.name.endswith(".absmax") and tensor.dtype == "U8":
        return 4 * tensor.bytes  # bitsandbytes' double quantization is undone at load
    return tensor.bytes


def _assign(by_name: Counter[str], architecture: Architecture) -> Counter[Weight]:
    """Match real tensors to weights by name. What a saver renamed or fused is shared out by element count."""
    modules = {_WRAPPERS.sub("", weight.name).removesuffix(".weight"): weight for weight in architecture.weights}
    loaded: Counter[Weight] = Counter()
    stray_bytes = 0
    for name, size_bytes in by_name.items():
        if weight := _owner(_WRAPPERS.sub("", name), modules):
            loaded[weight] += size_bytes
        elif not _is_extra(name, architecture):
            stray_bytes += size_bytes
    unmatched = [weight for weight in architecture.weights if weight not in loaded and weight.part not in NEVER_LOADED]
    _require_whole(stray_bytes, unmatched, sum(loaded.values()))
    takers = unmatched or list(loaded)
    elements = sum(weight.elements for weight in takers) or 1
    loaded.update({weight: stray_bytes * weight.elements // elements for weight in takers})
    return loaded


def _owner(name: str, modules: dict[str, Weight]) -> Weight | None:
    """A tensor is a weight, or lies below its module, as `q_proj.qweight` and `q_proj.weight.absmax` do."""
    while name and name not in modules:
        name = name.rpartition(".")[0]
    return modules.get(name)


def _is_extra(name: str, architecture: Architecture) -> bool:
    """A draft layer, a second copy of a tied head, or a buffer that vLLM computes for itself."""
    layer = _LAYER_INDEX.match(_WRAPPERS.sub("", name))
    layers = architecture.geometry.layers
    return bool(_EXTRAS.search(name) or (layer and layers and int(layer[1]) >= layers))


def _require_whole(stray_bytes: int, unmatched: Sequence[Weight], matched_bytes: int) -> None:
    """No format gets by on less than a bit for each weight."""
    missing_bytes = sum(weight.elements for weight in unmatched if weight.part is Part.TEXT) // 8 - stray_bytes
    if missing_bytes > matched_bytes // 100:
        raise UnknownError(
            "The weight files hold less than the config describes, as an adapter's do. "
            "Name the whole model, or its config.json."
        )
