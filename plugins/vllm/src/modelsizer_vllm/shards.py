"""The weights that one rank holds."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto

import attrs

from modelsizer.plugin import Backend, Parallelism, Part, Role, Split, TokenCache, Weight
from modelsizer_vllm.deployment import Deployment
from modelsizer_vllm.limits import rope_settings, stretched_positions
from modelsizer_vllm.loaded import TABLES, is_quantized, padded_rows, round_up

ROCM_PADDING = 0.03  # ROCm pads the rows of quantized weights; this share is fitted to posted logs
# MXFP4 kernels pad each rank's experts to these multiples of the intermediate and of the hidden size.
_MXFP4_MULTIPLES = {Backend.CUDA: (128, 256), Backend.ROCM: (256, 256)}


class Outer(Enum):
    """Where a weight goes that is in no layer."""

    TABLES = auto()
    HEAD = auto()
    EVERY_STAGE = auto()


@attrs.frozen(kw_only=True)
class Shard:
    """Bytes on one rank."""

    held: int = 0
    in_layers: int = 0
    """Of those, the decoder's layers."""
    read: int = 0
    """Those that decoding one token reads."""


class Shards:
    """The weights under one tensor-parallel size, by layer, so that any pipeline can be summed from them."""

    def __init__(self, deployment: Deployment, layout: Parallelism) -> None:
        self._deployment, self._layout = deployment, layout
        self._expert_ranks = layout.tensor * deployment.joined_replicas
        self._held: Counter[int | Outer] = Counter()
        self._read: Counter[int | Outer] = Counter()
        self._kv_heads = {
            cache.layer: cache.heads
            for cache in reversed(deployment.model.caches or ())
            if isinstance(cache, TokenCache)
        }
        for weight, size_bytes in deployment.loaded.items():
            place, held = self._place(weight), self._bytes_on_a_rank(weight, size_bytes)
            self._held[place] += held
            if weight.part is Part.TEXT and weight.role is not Role.LAYER_EMBEDDING:
                self._read[place] += held * weight.active // max(1, weight.copies)
        self._held[Outer.EVERY_STAGE] += _rope_table_bytes(deployment)

    def of_stage(self, layers: Sequence[int], *, is_first: bool, is_last: bool) -> Shard:
        head = Outer.TABLES if self._deployment.geometry.tied else Outer.HEAD
        outer = {Outer.EVERY_STAGE, *[Outer.TABLES] * is_first, *[Outer.HEAD, head] * is_last}
        in_layers = sum(self._held[layer] for layer in layers)
        return Shard(
            held=in_layers + sum(self._held[place] for place in outer),
            in_layers=in_layers,
            read=sum(self._read[layer] for layer in layers) + self._read[head] * is_last,
        )

    def _place(self, weight: Weight) -> int | Outer:
        if weight.part is not Part.TEXT:
            return Outer.EVERY_STAGE
        if weight.layer is not None:
            return min(weight.layer, self._deployment.layers - 1)
        return Outer.HEAD if weight.role is Role.HEAD else Outer.TABLES if weight.role in TABLES else Outer.EVERY_STAGE

    def _bytes_on_a_rank(self, weight: Weight, size_bytes: int) -> int:
        if self._deployment.first_card.backend is Backend.ROCM and is_quantized(weight, size_bytes):
            size_bytes += int(ROCM_PADDING * size_bytes)
        if weight.role is Role.LATENT_KV_UP:
            # Decoding multiplies by its two halves, which are kept beside it, unquantized.
            size_bytes += weight.elements * self._deployment.float_bytes
        return round(size_bytes * self._share(weight) * self._expert_padding(weight, size_bytes))

    def _share(self, weight: Weight) -> float:
        ranks = self._expert_ranks if weight.role.is_routed_expert else self._layout.tensor
        if weight.role.is_routed_expert and self._layout.expert:
            experts = self._deployment.geometry.experts or weight.copies
            return round_up(experts, ranks) / (experts * ranks)
        is_tower_copied = weight.part is not Part.TEXT and self._deployment.flags.mm_encoder_tp_mode == "data"
        if weight.split is Split.COPY or is_tower_copied or not weight.elements:
            return 1
        if weight.role in TABLES:
            return padded_rows(weight) / (weight.shape[0] * ranks)
        if weight.part is not Part.TEXT or weight.split in (Split.OUTPUT, Split.INPUT):
            return 1 / ranks
        geometry = self._deployment.geometry
        kv_heads = self._kv_heads.get(-1 if weight.layer is None else weight.layer, geometry.kv_heads or ranks)
        kv_share = 1 / min(ranks, kv_heads)
        if weight.split is Split.KV_HEADS:
            return kv_share
        query_heads = geometry.query_heads or kv_heads
        return (query_heads / ranks + 2 * kv_heads * kv_share) / (query_heads + 2 * kv_heads)

    def _expert_padding(self, weight: Weight, size_bytes: int) -> float:
        is_mxfp4 = self._deployment.served.quant == "mxfp4" and is_quantized(weight, size_bytes)
        if not (is_mxfp4 and weight.role.is_routed_expert and len(weight.shape) == 2):
            return 1
        inner, hidden = reversed(weight.shape) if weight.role is Role.EXPERT_DOWN else weight.shape
        slices = (1 if self._layout.expert else self._expert_ranks) * (2 if weight.role is Role.EXPERT_GATE_UP else 1)
        inner_multiple, hidden_multiple = _MXFP4_MULTIPLES.get(self._deployment.first_card.backend, (1, 1))
        return round_up(inner, inner_multiple * slices) * round_up(hidden, hidden_multiple) / (inner * hidden)


def _rope_table_bytes(deployment: Deployment) -> int:
    """Cosines and sines for every position of the model's limit, whatever the context."""
    is_multimodal = "mrope_section" in rope_settings(deployment.model)  # then there is room for the positions of video
    positions = stretched_positions(deployment.model) * (4 if is_multimodal else 1)
    return positions * (deployment.geometry.rope_dim or 0) * deployment.float_bytes
