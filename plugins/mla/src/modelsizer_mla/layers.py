"""The layer that DeepSeek-V2 introduced and these families share."""

from modelsizer.plugin import Config, Module, blocks


def latent_layer(
    layer: Module, config: Config, *, sparse: bool, indexed: bool = False, mlp_bias: bool = False, stacked: bool = False
) -> None:
    """Latent attention, with an indexer if `indexed`, then experts if `sparse` or else one MLP."""
    blocks.warn_if_changed(layer, config, sliding_window=None)
    layer.norm("input_layernorm", "post_attention_layernorm")
    blocks.latent_attention(layer / "self_attn", config)
    if indexed:
        blocks.indexer(layer / "self_attn.indexer", config)
    if sparse:
        blocks.deepseek_experts(layer / "mlp", config, stacked=stacked, shared_bias=mlp_bias)
    else:
        blocks.mlp(layer / "mlp", config.size("intermediate_size"), bias=mlp_bias)


def with_usual_keys(config: Config, model: Module) -> Config:
    """The config, with the other names that transformers takes for the numbers of experts and draft layers."""
    blocks.warn_if_changed(model, config, moe_layer_freq=1)
    config = config.with_overrides(n_routed_experts="num_experts", n_shared_experts="num_shared_experts")
    return config.with_overrides(n_routed_experts="num_local_experts", num_nextn_predict_layers="num_mtp_layers")
