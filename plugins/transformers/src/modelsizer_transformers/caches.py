"""Reads the cache that a forward pass leaves."""

from collections.abc import Iterator
from typing import Any

from transformers import DynamicCache, EncoderDecoderCache, PreTrainedModel

from modelsizer.plugin import CacheKind, Caches, Span, StateCache, StateKind, TokenCache, UnknownError
from modelsizer_transformers.running import run


def read_caches(model: PreTrainedModel) -> Caches:
    if not model.can_generate() and not any(getattr(module, "is_causal", False) for module in model.modules()):
        return ()
    cache = _cache_in(run(model))
    if isinstance(cache, EncoderDecoderCache):
        return (*_own_caches(model, cache.self_attention_cache), *_cross_caches(model, cache.cross_attention_cache))
    if type(cache) is not DynamicCache:
        raise UnknownError(f"{type(model).__name__} keeps no cache of a kind that can be read.")
    return tuple(_own_caches(model, cache))


def _cache_in(output: Any) -> Any:
    found = (getattr(output, name, None) for name in ("cache", "past_key_values", "cache_params"))
    return next((cache for cache in found if cache is not None), None)


def _own_caches(model: PreTrainedModel, cache: Any) -> Iterator[TokenCache | StateCache]:
    settings = model.config.get_text_config(decoder=True)
    layer_types = getattr(settings, "layer_types", None) or ()
    for index, layer in enumerate(cache.layers):
        if getattr(layer, "keys", None) is not None:
            is_chunked = "chunked_attention" in layer_types[index : index + 1]
            yield _attention(index, layer, settings, is_chunked)
        if state := _state(index, layer):
            yield state
    yield from _compressed(model, cache)


def _attention(index: int, layer: Any, settings: Any, is_chunked: bool) -> TokenCache:
    _, heads, _, key_dim = layer.keys.shape
    value_dim = layer.values.shape[-1]
    span = Span(tokens=getattr(layer, "sliding_window", None), chunked=is_chunked)
    if heads == 1 and key_dim == getattr(settings, "kv_lora_rank", None):
        return TokenCache(
            layer=index, heads=1, key_dim=key_dim + value_dim, value_dim=0, kind=CacheKind.LATENT, span=span
        )
    if settings.model_type == "deepseek_v4":
        value_dim = 0
    return TokenCache(layer=index, heads=heads, key_dim=key_dim, value_dim=value_dim, span=span)


def _state(index: int, layer: Any) -> StateCache | None:
    windows = [s for s in getattr(layer, "conv_states", {}).values() if s is not None and s.is_floating_point()]
    states = [s for s in getattr(layer, "recurrent_states", {}).values() if s is not None]
    if not windows and not states:
        return None
    return StateCache(
        layer=index,
        kind=StateKind.MAMBA if states else StateKind.CONVOLUTION,
        conv_elements=sum(window[..., 1:].numel() for window in windows),
        recurrent_elements=sum(state.numel() for state in states),
    )


def _compressed(model: PreTrainedModel, cache: Any) -> Iterator[TokenCache]:
    """Indexer keys and compressed histories. Only a cache that records its past tells the tokens in an entry."""
    if not any(getattr(layer, "compressed_states", None) for layer in cache.layers):
        return
    recording: Any = DynamicCache(config=model.config)
    recording.activate_past_recording()
    run(model, cache=recording)
    for index, layer in enumerate(recording.layers):
        for name, states in getattr(layer, "compressed_states", {}).items():
            history = layer.compression_history[name]
            yield TokenCache(
                layer=index,
                heads=1,
                key_dim=states.shape[2:].numel(),
                value_dim=0,
                kind=CacheKind.INDEXER if name == "indexer" else CacheKind.KV,
                tokens_per_entry=history[0][0] if history else 1,
            )


def _cross_caches(model: PreTrainedModel, cache: Any) -> Iterator[TokenCache]:
    span = Span(tokens=getattr(model.config, "max_source_positions", None))
    for index, layer in enumerate(cache.layers):
        if layer.keys is not None:
            _, heads, _, key_dim = layer.keys.shape
            yield TokenCache(
                layer=index,
                heads=heads,
                key_dim=key_dim,
                value_dim=layer.values.shape[-1],
                kind=CacheKind.CROSS,
                span=span,
            )
