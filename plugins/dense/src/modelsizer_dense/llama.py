"""Llama, and the families that differ from it in defaults alone."""

from modelsizer.plugin import Config, Heads, Module, blocks, family


@family(
    vocab_size=32000,
    hidden_size=4096,
    intermediate_size=11008,
    num_hidden_layers=32,
    num_attention_heads=32,
    max_position_embeddings=2048,
)
def llama(config: Config, model: Module) -> None:
    heads, spans = Heads.from_config(config), blocks.spans(config)
    for layer in blocks.decoder(model, config):
        layer.norm("input_layernorm", "post_attention_layernorm")
        blocks.attention(layer / "self_attn", heads, bias=config.flag("attention_bias"), span=spans[layer.index])
        blocks.mlp(layer / "mlp", config.size("intermediate_size"), bias=config.flag("mlp_bias"))
