"""GLM-4: `glm` is the first release, and `glm4` the one that also norms each block's output."""

from modelsizer.plugin import Config, Heads, Module, blocks, family


@family(
    vocab_size=151552,
    hidden_size=4096,
    intermediate_size=13696,
    num_hidden_layers=40,
    num_attention_heads=32,
    num_key_value_heads=2,
    head_dim=128,
    max_position_embeddings=131072,
    partial_rotary_factor=0.5,
    attention_bias=True,
)
def glm(config: Config, model: Module) -> None:
    _glm(config, model)


@family(glm)
def glm4(config: Config, model: Module) -> None:
    _glm(config, model, "post_self_attn_layernorm", "post_mlp_layernorm")


def _glm(config: Config, model: Module, *output_norms: str) -> None:
    heads, spans, bias = Heads.from_config(config), blocks.spans(config), config.flag("attention_bias")
    for layer in blocks.decoder(model, config):
        layer.norm("input_layernorm", "post_attention_layernorm", *output_norms)
        blocks.attention(layer / "self_attn", heads, bias=bias, output_bias=False, span=spans[layer.index])
        blocks.mlp(layer / "mlp", config.size("intermediate_size"), names=("gate_up_proj", "down_proj"), fused=True)
