"""A GGUF as llama.cpp loads it: an input, a stack of layers and an output. Worked out once for each checkpoint."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import attrs

from modelsizer.plugin import Checkpoint, Geometry, StateCache, StoredTensor, TokenCache, UnknownError

MOST_LAYERS = 4096
_LAYER_NAME = re.compile(r"(?:\w+\.)?blk\.(\d{1,9})\.")
_EXPERTS = re.compile(r"\.ffn_(up|down|gate|gate_up)_(ch)?exps")
_LOOKED_UP = ("token_embd.", "per_layer_token_embd.", "position_embd.", "token_types.")
_RECURRENT_INPUTS = (".ssm_in.", ".attn_qkv.", ".attn_q.", ".in_proj.", ".time_mix_key.")
# Their files keep the multi-token-prediction layers, which the loader then skips.
_SKIP_DRAFT_LAYERS = {"bailingmoe2", "exaone-moe", "glm-dsa", "glm4", "glm4moe", "mimo2"}
_QKV_BIASES = ("attn_q.bias", "attn_k.bias", "attn_v.bias")


@attrs.frozen(kw_only=True)
class Tensors:
    """Tensors that go to one device together."""

    bytes: int = 0
    read_bytes: int = 0
    """For one token, which uses only some of the experts."""
    read_parameters: int = 0
    largest_bytes: tuple[int, int] = (0, 0)
    """Of the largest tensor and the next."""


@attrs.frozen(kw_only=True)
class KvRows:
    """The elements that one token adds to a layer's cache."""

    key: int
    value: int
    window: int | None


@attrs.frozen(kw_only=True, cache_hash=True)
class Layer:
    """Widths are the values computed for one token."""

    resident: Tensors = Tensors()
    movable: Tensors = Tensors()
    """What may stay in RAM while the layer is on a GPU: its experts, or what `-ot` names."""
    rows: tuple[KvRows, ...] = ()
    state_elements: int = 0
    attention_width: int = 0
    recurrent_width: int = 0
    feed_forward_width: int = 0
    expert_output_width: int = 0
    has_ungated_experts: bool = False


@attrs.frozen(kw_only=True, eq=False)
class Layout:
    layers: tuple[Layer, ...]
    input_bytes: int
    """Tables that are looked up, and so stay on the host."""
    output: Tensors
    is_tied: bool
    """The output matrix is the embedding table, so the host needs no second copy."""
    rope_bytes: int
    """Frequency factors, of which each device with a layer has a copy."""
    width: int
    vocabulary: int
    heads: int
    context_limit: int | None
    head_widths: frozenset[int]
    is_latent: bool
    overridden: bool
    """`-ot` chose the movable tensors, so they stay in RAM for every layer."""
    is_output_overridden: bool
    _tallies: dict[range, tuple[tuple[Layer, int], ...]] = attrs.field(factory=dict, init=False, repr=False)

    @property
    def positions(self) -> int:
        """What `-ngl` counts: the layers and the output."""
        return len(self.layers) + 1

    @functools.cached_property
    def has_experts(self) -> bool:
        return any(layer.expert_output_width for layer in self.layers)

    @functools.cached_property
    def windows(self) -> frozenset[int | None]:
        return frozenset(rows.window for layer in self.layers for rows in layer.rows)

    @functools.cached_property
    def widest_rows(self) -> KvRows:
        every = [rows for layer in self.layers for rows in layer.rows] or [KvRows(key=0, value=0, window=None)]
        return KvRows(key=max(rows.key for rows in every), value=max(rows.value for rows in every), window=None)

    def tally(self, indices: range) -> tuple[tuple[Layer, int], ...]:
        """The distinct layers among these, each with its count. There are few, which makes a plan cheap."""
        if indices not in self._tallies:
            self._tallies[indices] = tuple(Counter(self.layers[indices.start : indices.stop]).items())
        return self._tallies[indices]


@functools.lru_cache(maxsize=64)
def lay_out(checkpoint: Checkpoint, geometry: Geometry, host_patterns: tuple[str, ...] = ()) -> Layout:
    """`host_patterns` match the tensors that `-ot` keeps in RAM. Raises `UnknownError` if a size is missing."""
    if checkpoint.engine_caches is None:
        raise UnknownError("What llama.cpp caches for this model is not known.")
    by_layer, loose = _by_layer(checkpoint.tensors)
    embedding = next((tensor for tensor in loose if tensor.name == "token_embd.weight"), None)
    if embedding is None or len(embedding.shape) != 2 or not by_layer:
        raise UnknownError("The GGUF lacks an embedding table or layers, so it is no language model to serve.")
    vocabulary, width = embedding.shape
    count = max(_number(checkpoint, "block_count") or 0, max(by_layer) + 1)
    if count > MOST_LAYERS:
        raise UnknownError(f"The model has {count:,} layers, and at most {MOST_LAYERS:,} can be planned.")
    _drop_skipped_layers(checkpoint, by_layer, count)
    by_layer[0] += [tensor for tensor in loose if _goes_with_first_layer(tensor)]

    caches = defaultdict(list)
    for cache in checkpoint.engine_caches:
        caches[cache.layer].append(cache)
    growing = [cache for cache in checkpoint.engine_caches if isinstance(cache, TokenCache)]
    heads = _number(checkpoint, "attention.head_count") or geometry.query_heads or 0
    used_experts = _number(checkpoint, "expert_used_count") or geometry.experts_per_token or 1
    patterns = [re.compile(pattern) for pattern in host_patterns] or [_EXPERTS]
    builder = _LayerBuilder(heads, used_experts, lambda name: any(pattern.search(name) for pattern in patterns))

    output = [tensor for tensor in loose if not tensor.name.startswith((*_LOOKED_UP, "per_layer_", "rope_"))]
    is_tied = all(tensor.name != "output.weight" for tensor in output)
    return Layout(
        layers=tuple(builder.layer(by_layer[index], caches[index]) for index in range(count)),
        input_bytes=sum(tensor.bytes for tensor in loose if tensor.name.startswith(_LOOKED_UP)),
        output=builder.tensors([*output, embedding] if is_tied else output),
        is_tied=is_tied,
        rope_bytes=sum(tensor.bytes for tensor in loose if tensor.name.startswith("rope_")),
        width=width,
        vocabulary=vocabulary,
        heads=heads,
        context_limit=_number(checkpoint, "context_length") or geometry.max_context,
        head_widths=frozenset(dim for cache in growing for dim in (cache.key_dim, cache.value_dim)),
        is_latent=any(not cache.value_dim for cache in growing),
        overridden=bool(host_patterns),
        is_output_overridden=builder.is_movable("token_embd.weight" if is_tied else "output.weight"),
    )


def expert_pattern(layers: int) -> str:
    """What `--n-cpu-moe` stands for."""
    return rf"blk\.({'|'.join(map(str, range(min(layers, MOST_LAYERS))))}){_EXPERTS.pattern}"


def _number(checkpoint: Checkpoint, key: str) -> int | None:
    """A key of the model's architecture; of a list with a value for each layer, the largest."""
    value = checkpoint.metadata.get(f"{checkpoint.metadata.get('general.architecture')}.{key}")
    values = value if isinstance(value, list | tuple) else [value]
    return max((item for item in values if isinstance(item, int) and item > 0), default=None)


def _by_layer(tensors: Iterable[StoredTensor]) -> tuple[defaultdict[int, list[StoredTensor]], list[StoredTensor]]:
    by_layer, loose = defaultdict(list), []
    for tensor in tensors:
        if match := _LAYER_NAME.match(tensor.name):
            by_layer[int(match[1])].append(tensor)
        else:
            loose.append(tensor)
    return by_layer, loose


def _goes_with_first_layer(tensor: StoredTensor) -> bool:
    return tensor.name.startswith("per_layer_") and not tensor.name.startswith(_LOOKED_UP)


def _drop_skipped_layers(checkpoint: Checkpoint, by_layer: dict[int, list[StoredTensor]], count: int) -> None:
    if checkpoint.metadata.get("general.architecture") in _SKIP_DRAFT_LAYERS:
        for index in range(max(0, count - (_number(checkpoint, "nextn_predict_layers") or 0)), count):
            by_layer[index] = [tensor for tensor in by_layer[index] if tensor.name.endswith(_QKV_BIASES)]


@attrs.frozen
class _LayerBuilder:
    heads: int
    used_experts: int
    is_movable: Callable[[str], bool]

    def layer(self, tensors: Sequence[StoredTensor], caches: Sequence[TokenCache | StateCache]) -> Layer:
        growing = [cache for cache in caches if isinstance(cache, TokenCache)]
        state_elements = sum(cache.elements for cache in caches if isinstance(cache, StateCache))
        matrices = [tensor for tensor in tensors if len(tensor.shape) > 1 and tensor.name.endswith(".weight")]
        downs = [tensor for tensor in matrices if ".ffn_down" in tensor.name]
        inputs = [tensor for tensor in matrices if state_elements and any(n in tensor.name for n in _RECURRENT_INPUTS)]
        experts = [tensor.name for tensor in matrices if _is_expert(tensor)]
        movable = {tensor.name for tensor in tensors if self.is_movable(tensor.name)}
        return Layer(
            resident=self.tensors([tensor for tensor in tensors if tensor.name not in movable]),
            movable=self.tensors([tensor for tensor in tensors if tensor.name in movable]),
            rows=tuple(map(_rows, growing)),
            state_elements=state_elements,
            attention_width=max((self.heads * cache.key_dim for cache in growing), default=0),
            recurrent_width=max((tensor.shape[0] for tensor in inputs), default=0),
            feed_forward_width=max((tensor.shape[-1] * self._used(tensor) for tensor in downs), default=0),
            expert_output_width=sum(tensor.shape[-2] * self._used(tensor) for tensor in downs if _is_expert(tensor)),
            has_ungated_experts=bool(experts) and not any("gate" in name for name in experts),
        )

    def tensors(self, tensors: Sequence[StoredTensor]) -> Tensors:
        shares = [self._used(tensor) / tensor.shape[0] if _is_expert(tensor) else 1 for tensor in tensors]
        largest, next_largest, *_ = sorted([0, 0, *(tensor.bytes for tensor in tensors)], reverse=True)
        return Tensors(
            bytes=sum(tensor.bytes for tensor in tensors),
            read_bytes=int(sum(tensor.bytes * share for tensor, share in zip(tensors, shares, strict=True))),
            read_parameters=int(sum(tensor.parameters * share for tensor, share in zip(tensors, shares, strict=True))),
            largest_bytes=(largest, next_largest),
        )

    def _used(self, tensor: StoredTensor) -> int:
        return min(self.used_experts, tensor.shape[0]) if _is_expert(tensor) else 1


def _is_expert(tensor: StoredTensor) -> bool:
    return "exps." in tensor.name and len(tensor.shape) > 1 and tensor.bytes > 0


def _rows(cache: TokenCache) -> KvRows:
    heads, entry = cache.heads, cache.tokens_per_entry
    return KvRows(key=heads * cache.key_dim // entry, value=heads * cache.value_dim // entry, window=cache.span.tokens)
