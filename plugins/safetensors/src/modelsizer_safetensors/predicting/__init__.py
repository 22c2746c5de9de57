"""The safetensors checkpoint that a model would be stored as."""

import json
import re
from collections import Counter
from collections.abc import Iterator

import attrs

from modelsizer.plugin import Basis, Checkpoint, Config, Model, Part, Role, Scheme, StoredTensor, UnknownError, Weight
from modelsizer_safetensors.predicting import recipes
from modelsizer_safetensors.predicting.encodings import DTYPE_BITS, Encoding
from modelsizer_safetensors.predicting.layers import Layer, Recipe, module_name

MAX_SINGLED_OUT = 200_000  # expert matrices that are matched one by one; any more follow their layer's last
_FLOATS = {"fp32": "F32", "float32": "F32", "fp16": "F16", "float16": "F16", "half": "F16", "bfloat16": "BF16"}
_FLOATS_ALSO_IN_GGUF = {"f32": "F32", "f16": "F16", "bf16": "BF16"}
_ONE_EXPERT = re.compile(r'experts[^a-z"]{1,8}\d')


def predict(model: Model, scheme: Scheme) -> Checkpoint | None:
    if scheme.format not in (None, "safetensors"):
        return None
    name = scheme.name and scheme.name.strip().lower().replace("-", "_")
    floats = _FLOATS | _FLOATS_ALSO_IN_GGUF if scheme.format else _FLOATS
    if name in floats:
        return _checkpoint(model, Recipe(name, lambda layer: None), floats[name])
    if name is not None and name not in recipes.NAMED:
        return None
    # A quantized config may state no dtype for what is kept, or that of the quantized values.
    settings, dtype = model.quantization, _FLOATS.get((model.dtype or "").removeprefix("torch."), "BF16")
    _require_roles(model)
    if settings is not None and name in (None, recipes.method_of(settings)):
        return _checkpoint(model, recipes.own_recipe(model, settings, dtype), dtype, _names_single_experts(settings))
    return None if name is None else _checkpoint(model, recipes.named_recipe(name), dtype)


def _require_roles(model: Model) -> None:
    """A plugin that does not say which matrices are linear layers would make every quant weigh as 16-bit."""
    weights = model.architecture.weights if model.architecture else ()
    layers = [Layer(weight) for weight in weights if weight.part is Part.TEXT and len(weight.shape) > 1]
    known = sum(layer.weight.elements for layer in layers if layer.is_decoder_projection)
    if known < sum(layer.weight.elements for layer in layers if layer.weight.role is Role.PARAMETER):
        raise UnknownError(
            f"The plugin for {model.geometry.model_type} does not tell which weights are linear layers, "
            "so their quantized size is not known. Point at the weight files instead."
        )


def _names_single_experts(settings: Config) -> bool:
    return bool(_ONE_EXPERT.search(json.dumps(dict(settings.values)).replace("[0-9]", "")))


def _checkpoint(model: Model, recipe: Recipe, dtype: str, expert_by_expert: bool = False) -> Checkpoint:
    architecture = model.architecture
    if architecture is None:
        raise UnknownError(model.unknown[0])
    for gap in architecture.gaps:
        if gap.part not in recipe.omitted:
            raise UnknownError(gap.reason)
    dtype = "F16" if recipe.half_precision and dtype == "F32" else dtype
    stacks = sum(weight.copies > 1 for weight in architecture.weights)
    singled_out = max(1, MAX_SINGLED_OUT // max(1, stacks)) if expert_by_expert else 1
    tensors = tuple(
        tensor
        for weight in architecture.weights
        if weight.part not in recipe.omitted
        for encoding, copies in _encodings(weight, recipe, singled_out).items()
        for tensor in _store(_some(weight, copies), encoding, dtype)
    )
    return Checkpoint(format="safetensors", tensors=tensors, basis=Basis.ESTIMATED, variant=recipe.name)


def _encodings(weight: Weight, recipe: Recipe, singled_out: int) -> Counter[Encoding | None]:
    """How many of a weight's copies get each encoding."""
    if len(weight.shape) < 2 or not weight.elements:
        return Counter({None: weight.copies})
    matched = min(weight.copies, singled_out)
    counts = Counter(recipe.encode(Layer(weight, copy)) for copy in range(matched - 1))
    counts[recipe.encode(Layer(weight, weight.copies - 1))] += weight.copies - matched + 1
    return counts


def _some(weight: Weight, copies: int) -> Weight:
    if copies == weight.copies:
        return weight
    return attrs.evolve(weight, copies=copies, active=weight.active * copies // weight.copies)


def _store(weight: Weight, encoding: Encoding | None, dtype: str) -> Iterator[StoredTensor]:
    if encoding is not None and encoding.suits(weight):
        yield from encoding.store(module_name(weight), weight)
    else:
        size_bytes = weight.elements * DTYPE_BITS[dtype] // 8
        yield StoredTensor(weight.name, dtype, weight.shape, size_bytes, "", weight.elements, weight)
