"""Microsoft's Phi."""

from modelsizer.plugin import Config, Heads, Module, blocks, family


@family(
    vocab_size=32064,
    hidden_size=3072,
    intermediate_size=8192,
    num_hidden_layers=32,
    num_attention_heads=32,
    max_position_embeddings=4096,
)
def phi3(config: Config, model: Module) -> None:
    heads, spans = Heads.from_config(config), blocks.spans(config)
    for layer in blocks.decoder(model, config):
        layer.norm("input_layernorm", "post_attention_layernorm")
        blocks.attention(layer / "self_attn", heads, names=("qkv_proj", "o_proj"), span=spans[layer.index])
        blocks.mlp(layer / "mlp", config.size("intermediate_size"), names=("gate_up_proj", "down_proj"), fused=True)
