"""Xiaomi's MiMo-V2-Flash: values narrower than keys, and sliding layers with sinks and twice the KV heads."""

from collections.abc import Callable

import attrs

from modelsizer.plugin import Config, Heads, Module, Span, Split, blocks, family
from modelsizer_moe.drafts import draft_layers, join_streams
from modelsizer_moe.publisher_keys import sparse_layers, warn_of_conflicts


@family(
    vocab_size=152576,
    hidden_size=4096,
    intermediate_size=16384,
    num_hidden_layers=48,
    num_attention_heads=64,
    num_key_value_heads=4,
    head_dim=192,
    v_head_dim=128,
    max_position_embeddings=131072,
    partial_rotary_factor=0.334,
    sliding_window=129,
    moe_intermediate_size=2048,
    n_routed_experts=256,
    num_experts_per_tok=8,
    num_nextn_predict_layers=3,  # what the published checkpoint holds; its config does not say
)
def mimo_v2_flash(config: Config, model: Module) -> None:
    config = config.with_aliases(n_routed_experts="num_local_experts", sliding_window="sliding_window_size")
    window = config.size("sliding_window")
    full = attrs.evolve(Heads.from_config(config), value_dim=config.size("v_head_dim"))
    sliding = attrs.evolve(full, kv=2 * full.kv)
    _warn_of_sliding_keys(model, config, sliding)
    slides = _marked(config, "hybrid_layer_pattern", lambda index: index > 0 and index % 6 != 5)
    spans = blocks.spans(config.with_values(sliding_window=window), slides)
    sparse = sparse_layers(config, _marked(config, "moe_layer_freq", lambda index: index > 0))
    count, per_token = blocks.routing(config, "n_routed_experts")
    for layer, span in zip(blocks.decoder(model, config), spans, strict=True):
        layer.norm("input_layernorm", "post_attention_layernorm")
        _attention(layer / "self_attn", config, sliding if span.tokens else full, span)
        if sparse[layer.index]:
            blocks.experts(layer / "mlp", config.size("moe_intermediate_size"), count=count, per_token=per_token)
        else:
            blocks.mlp(layer / "mlp", config.size("intermediate_size"))
    for layer in draft_layers(model, config, "model.mtp.layers"):
        layer.norm("input_layernorm", "pre_mlp_layernorm", "final_layernorm")
        join_streams(layer)
        _attention(layer / "self_attn", config, sliding, Span(tokens=window))
        blocks.mlp(layer / "mlp", config.size("intermediate_size"))


def _attention(at: Module, config: Config, heads: Heads, span: Span) -> None:
    blocks.attention(at, heads, bias=config.flag("attention_bias"), output_bias=False, span=span)
    if span.tokens:
        at.tensor("attention_sink_bias", heads.query, split=Split.OUTPUT)


def _marked(config: Config, key: str, usually: Callable[[int], bool]) -> Callable[[int], bool]:
    """Whether a layer has a 1 in the publisher's list, or else in the pattern that transformers assumes."""
    marks = config.counts(key)
    return lambda index: marks[index] > 0 if index < len(marks) else usually(index)


def _warn_of_sliding_keys(model: Module, config: Config, heads: Heads) -> None:
    warn_of_conflicts(
        model,
        config,
        swa_num_attention_heads=heads.query,
        swa_num_key_value_heads=heads.kv,
        swa_head_dim=heads.dim,
        swa_v_head_dim=heads.value_dim,
        add_swa_attention_sink_bias=True,
        add_full_attention_sink_bias=False,
    )
