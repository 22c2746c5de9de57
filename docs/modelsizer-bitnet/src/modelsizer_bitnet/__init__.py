"""The bitnet architecture."""

from modelsizer.plugin import Config, Heads, Module, blocks, family


@family(
    vocab_size=128256,
    hidden_size=2560,
    intermediate_size=6912,
    num_hidden_layers=30,
    num_attention_heads=20,
    num_key_value_heads=5,
    max_position_embeddings=2048,
)
def architecture(config: Config, model: Module) -> None:
    heads, mlp_width = Heads.from_config(config), config.size("intermediate_size")
    for layer in blocks.decoder(model, config):
        layer.norm("input_layernorm", "post_attention_layernorm")
        blocks.attention(layer / "self_attn", heads, bias=config.flag("attention_bias"))
        layer.norm("self_attn.attn_sub_norm")
        blocks.mlp(layer / "mlp", mlp_width)
        layer.norm("mlp.ffn_sub_norm", width=mlp_width)
