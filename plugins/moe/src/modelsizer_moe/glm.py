"""GLM-4.5 and its successors."""

from modelsizer.plugin import Config, Heads, Module, Part, Role, Span, blocks, family


@family(
    vocab_size=151552,
    hidden_size=4096,
    intermediate_size=10944,
    num_hidden_layers=46,
    num_attention_heads=96,
    num_key_value_heads=8,
    max_position_embeddings=131072,
    partial_rotary_factor=0.5,
    moe_intermediate_size=1408,
    num_local_experts=128,
    num_experts_per_tok=8,
    n_shared_experts=1,
    first_k_dense_replace=1,
)
def glm4_moe(config: Config, model: Module) -> None:
    config = config.with_aliases(num_local_experts="n_routed_experts", num_nextn_predict_layers="num_mtp_layers")
    layers = blocks.decoder(model, config)
    for layer, span in zip(layers, blocks.spans(config), strict=True):
        _layer(layer, config, span)
    draft = model.within(width=layers[0].width, part=Part.DRAFT)
    for layer in draft.layers("model.layers", config.depth("num_nextn_predict_layers", 0, least=0), first=len(layers)):
        _layer(layer, config, None)
        layer.norm("enorm", "hnorm", "shared_head.norm")
        layer.linear("eh_proj", layer.width, 2 * layer.width)
        layer.tensor("embed_tokens.weight", config.size("vocab_size"), layer.width, role=Role.EMBEDDING)
        layer.linear("shared_head.head", config.size("vocab_size"), layer.width, Role.HEAD)


def _layer(layer: Module, config: Config, span: Span | None) -> None:
    heads, bias, head_norms = Heads.from_config(config), config.flag("attention_bias"), config.flag("use_qk_norm")
    layer.norm("input_layernorm", "post_attention_layernorm")
    blocks.attention(layer / "self_attn", heads, bias=bias, output_bias=False, head_norms=head_norms, span=span)
    if layer.index < config.count("first_k_dense_replace"):
        blocks.mlp(layer / "mlp", config.size("intermediate_size"))
    else:
        (count, per_token), width = blocks.routing(config, "num_local_experts"), config.size("moe_intermediate_size")
        blocks.experts(layer / "mlp", width, count=count, per_token=per_token)
        blocks.shared_expert(layer / "mlp.shared_experts", width * config.count("n_shared_experts"))
