"""Chooses each tensor's type as llama-quantize does. The rules are those of its `src/llama-quant.cpp`, build 9222."""

import functools
import math
import re

from modelsizer.plugin import Role, SettingsError, StoredTensor
from modelsizer_gguf.ggml import TYPES
from modelsizer_gguf.keys import Keys
from modelsizer_gguf.names import split_name
from modelsizer_gguf.quants import Quant

UNQUANTIZED_ROLES = (Role.NORM, Role.ROUTER, Role.CONVOLUTION, Role.POSITION_EMBEDDING, Role.PARAMETER)

_REMEMBERED_NAMES = 8192  # a table of quants visits the same tensors for every row
_UNQUANTIZED_NAMES = re.compile(
    r"_norm\.weight|ffn_gate_inp\.weight|altup|laurel|per_layer_model_proj|ssm_conv1d|shortconv\.conv\.weight"
    r"|attn_rel_b\.weight|(^|\.)position_embd|^token_types\.|sam\.(pos_embd|neck\.|net_)|\.(rel_pos|patch_embd|patch_merger)"
    r"|time_mix_(first|[wva][012]|g[12]|decay_w[12]|lerp_fused)\.weight"
)
_VALUES = ("attn_v.weight", "attn_qkv.weight", "attn_kv_b.weight")
_EMBEDDINGS = ("token_embd.weight", "per_layer_token_embd.weight")
_LOWEST = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M")
_EMBEDDING_TYPES = {
    **dict.fromkeys(("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS"), "Q2_K"),
    **dict.fromkeys(("IQ2_S", "IQ2_M", "IQ3_XXS"), "IQ3_S"),
    **dict.fromkeys(("TQ1_0", "TQ2_0"), "Q4_K"),
}
_QUERY_KEY_TYPES = {"IQ3_XS": "IQ3_XXS", "IQ3_XXS": "IQ2_S"}
_VALUE_TYPES = {"Q2_K": "Q3_K", "IQ3_M": "Q4_K", "Q3_K_L": "Q5_K"}
_GROUPED_VALUE_TYPES = {
    **dict.fromkeys(("Q2_K", "Q2_K_S", "IQ3_XXS", "IQ3_XS", "IQ3_S"), "Q4_K"),
    **dict.fromkeys(("IQ4_NL", "IQ4_XS"), "Q5_K"),
}
_ATTENTION_OUTPUT_TYPES = {"Q2_K": "Q3_K", "IQ3_XXS": "IQ3_S", "Q3_K_M": "Q4_K", "Q3_K_L": "Q5_K", "IQ3_M": "Q4_K"}
_EIGHT_EXPERT_OUTPUT_TYPES = dict.fromkeys(
    ("Q2_K", "IQ3_XXS", "IQ3_XS", "IQ3_S", "IQ3_M", "Q3_K_S", "Q3_K_M", "IQ4_NL", "IQ4_XS", "Q4_K_S", "Q4_K_M"), "Q5_K"
)
_FALLBACKS = {
    **dict.fromkeys(("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_XS"), "IQ4_NL"),
    **dict.fromkeys(("Q2_K", "Q3_K", "TQ1_0", "TQ2_0"), "Q4_0"),
    **{"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"},
}
_DEPTHS_OF_70B = {"llama": 80, "llama-embed": 80, "deci": 80, "olmo": 80, "qwen2": 80, "jais2": 68}


def quantized(keys: Keys, quant: Quant, *, imatrix: bool) -> tuple[StoredTensor, ...]:
    """The tensors in the order that llama-quantize visits them, since some rules count those that came before."""
    mixer = _Mixer(keys, quant, imatrix)
    return tuple(map(mixer.store, sorted(keys.tensors, key=lambda tensor: _visiting_order(tensor.name))))


def keeps_mxfp4(keys: Keys, tensor: StoredTensor) -> bool:
    """gpt-oss was trained with MXFP4 experts, and its published quants leave them so."""
    return tensor.dtype == "MXFP4" and keys.architecture == "gpt-oss"


@functools.lru_cache(maxsize=_REMEMBERED_NAMES)
def _visiting_order(name: str) -> tuple[int, str]:
    layer, _ = split_name(name)
    return -1 if layer is None else layer, name


@functools.lru_cache(maxsize=_REMEMBERED_NAMES)
def _is_quantizable_matrix(name: str, shape: tuple[int, ...]) -> bool:
    return math.prod(shape[:-1]) > 1 and name.endswith("weight") and not _UNQUANTIZED_NAMES.search(name)


def _is_quantizable(tensor: StoredTensor) -> bool:
    has_kept_role = tensor.weight is not None and tensor.weight.role in UNQUANTIZED_ROLES
    return not has_kept_role and _is_quantizable_matrix(tensor.name, tensor.shape)


def _predicted(tensor: StoredTensor, dtype: str, size_bytes: int) -> StoredTensor:
    """`attrs.evolve` would take a third of a prediction's time."""
    return StoredTensor(tensor.name, dtype, tensor.shape, size_bytes, "", tensor.parameters, tensor.weight)


def _gets_more_bits(index: int, count: int) -> bool:
    """The first and last eighth, and every third between."""
    return index < count // 8 or index >= 7 * count // 8 or (index - count // 8) % 3 == 2


class _Mixer:
    """Each rule gives a tensor's type, or None for the quant's base type."""

    def __init__(self, keys: Keys, quant: Quant, imatrix: bool) -> None:
        self._keys, self._quant, self._base, self._imatrix = keys, quant.name, quant.base, imatrix
        self._blocks, self._experts = keys.blocks, keys.own.count("expert_count", 0)
        query_heads, kv_heads = next(zip(keys.query_heads, keys.kv_heads, strict=True), (0, 0))
        self._is_grouped = 0 < 4 * kv_heads <= query_heads
        is_llama_65b = keys.architecture.startswith("llama") and query_heads == kv_heads
        self._is_70b = _DEPTHS_OF_70B.get(keys.architecture) == keys.blocks and not is_llama_65b
        self._is_falcon = keys.architecture == "falcon"
        self._is_tied = all(tensor.name != "output.weight" for tensor in keys.tensors)
        self._value_count = sum(tensor.name.endswith(_VALUES) for tensor in keys.tensors)
        self._seen: dict[str, int] = {}

    def store(self, tensor: StoredTensor) -> StoredTensor:
        if not _is_quantizable(tensor) or keeps_mxfp4(self._keys, tensor):
            return _predicted(tensor, tensor.dtype, tensor.bytes) if tensor.file else tensor
        is_mixed = TYPES[self._base].block_elements > 1
        kind = TYPES[self._fitting(tensor, self._choose(tensor) or self._base) if is_mixed else self._base]
        return _predicted(tensor, kind.name, kind.bytes_of(math.prod(tensor.shape)))

    def _fitting(self, tensor: StoredTensor, dtype: str) -> str:
        """Rows are stored in whole blocks, so an odd width needs a type with smaller ones."""
        width = tensor.shape[-1]
        if width % TYPES[dtype].block_elements == 0:
            return dtype
        if dtype not in _FALLBACKS:
            raise SettingsError(
                f"{self._keys.header.file}: llama-quantize cannot make {self._quant}, since the rows of {tensor.name} "
                f"are {width:,} wide, not a multiple of {TYPES[dtype].block_elements}. Choose a K quant."
            )
        return "F16" if width % TYPES[_FALLBACKS[dtype]].block_elements else _FALLBACKS[dtype]

    def _choose(self, tensor: StoredTensor) -> str | None:
        name = tensor.name
        if name == "output.weight" or (self._is_tied and name in _EMBEDDINGS):
            return self._output(tensor)
        if self._quant == "MXFP4_MOE":
            return "MXFP4" if math.prod(tensor.shape[-3:-2]) > 1 else "Q8_0"
        if name in _EMBEDDINGS:
            return _EMBEDDING_TYPES.get(self._quant)
        if self._quant in _LOWEST:
            return self._lowest(name)
        if name.endswith(_VALUES):
            return self._value(self._next("value"))
        if name.endswith("attn_k.weight") and self._experts == 8:
            return "Q8_0"
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            return _QUERY_KEY_TYPES.get(self._quant)
        if name.endswith("attn_output.weight"):
            return self._attention_output()
        if "ffn_down" in name:
            return self._down(self._layer(name, "down"))
        if self._quant == "IQ3_XS" and (found := re.search("ffn_up|ffn_gate", name)):
            return "IQ3_XXS" if self._blocks // 8 <= self._layer(name, found[0]) < 7 * self._blocks // 8 else None
        return None

    def _next(self, kind: str) -> int:
        """How many tensors of this kind came before."""
        self._seen[kind] = self._seen.get(kind, -1) + 1
        return self._seen[kind]

    def _layer(self, name: str, kind: str) -> int:
        return (split_name(name)[0] or 0) if self._experts > 1 else self._next(kind)

    def _output(self, tensor: StoredTensor) -> str:
        is_odd = tensor.shape[-1] % TYPES[self._base].block_elements
        if self._quant in ("Q8_0", "MXFP4_MOE") or self._is_falcon or is_odd:
            return "Q8_0"
        return "Q5_K" if self._quant in (*_LOWEST, "IQ3_XXS") else "Q6_K"

    def _lowest(self, name: str) -> str | None:
        raised = "IQ3_S" if self._quant in ("IQ2_S", "IQ2_M") else "Q2_K"
        if name.endswith(_VALUES):
            return "Q4_K" if self._is_grouped or self._experts >= 4 else raised
        if name.endswith("attn_k.weight") and self._experts == 8:
            return "Q4_K"
        if "ffn_down" in name:
            return raised if self._next("down") < self._blocks // 8 else None
        if not name.endswith("attn_output.weight"):
            return None
        if self._experts == 8:
            return "Q5_K"
        return {"IQ1_S": "IQ2_XXS", "IQ1_M": "IQ2_XXS", "IQ2_S": "IQ3_S", "IQ2_M": "IQ3_S"}.get(self._quant)

    def _value(self, index: int) -> str:
        if self._experts == 8:
            return "Q8_0"
        match self._quant:
            case quant if self._is_grouped and quant in _GROUPED_VALUE_TYPES:
                dtype = _GROUPED_VALUE_TYPES[quant]
            case "IQ3_XXS" if not self._imatrix:
                dtype = "IQ3_S"
            case "Q3_K_M":
                dtype = "Q5_K" if index < 2 else "Q4_K"
            case "Q4_K_S" if index < 4:
                dtype = "Q5_K"
            case "Q4_K_M" | "Q5_K_M" if _gets_more_bits(index, self._value_count):
                dtype = "Q6_K"
            case quant:
                dtype = _VALUE_TYPES.get(quant, self._base)
        return "Q5_K" if self._is_70b and dtype in ("Q3_K", "Q4_K") else dtype

    def _attention_output(self) -> str | None:
        if self._is_falcon:
            return "Q4_K" if self._quant == "Q3_K_L" else None
        return (_EIGHT_EXPERT_OUTPUT_TYPES if self._experts == 8 else _ATTENTION_OUTPUT_TYPES).get(self._quant)

    def _down(self, layer: int) -> str | None:
        is_early, is_earliest = layer < self._blocks // 8, layer < self._blocks // 16
        more_bits = _gets_more_bits(layer, self._blocks)
        match self._quant:
            case "Q2_K":
                return "Q3_K"
            case "Q2_K_S" | "IQ3_M" if is_early:
                return "Q4_K"
            case "IQ3_M" if self._experts == 8 and more_bits:
                return "Q4_K"
            case "IQ3_XXS" if not self._imatrix:
                return "Q4_K" if is_early else "Q3_K"
            case "Q3_K_M" if more_bits or not self._is_falcon:
                return "Q5_K" if is_earliest else "Q4_K"
            case "Q3_K_L":
                return "Q4_K" if self._is_falcon else "Q5_K"
            case "Q4_K_M" if more_bits and self._is_falcon and not is_earliest:
                return "Q5_K"
            case "Q4_K_M" | "Q5_K_M" if more_bits:
                return "Q6_K"
            case "Q4_K_S" if is_early and not self._is_falcon:
                return "Q5_K"
            case "IQ4_NL" | "IQ4_XS" if is_early and not self._imatrix:
                return "Q5_K"
            case "Q4_0" | "Q5_0" if is_early and self._imatrix:
                return self._quant.replace("_0", "_1")
        return None
