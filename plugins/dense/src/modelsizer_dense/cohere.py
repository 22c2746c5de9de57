"""Cohere's Command models, where attention and the MLP run side by side after one norm."""

from modelsizer.plugin import Config, Heads, Module, blocks, family


@family(
    vocab_size=256000,
    hidden_size=8192,
    intermediate_size=22528,
    num_hidden_layers=40,
    num_attention_heads=64,
    max_position_embeddings=8192,
    tie_word_embeddings=True,
    sliding_window=4096,
)
def cohere2(config: Config, model: Module) -> None:
    heads = Heads.from_config(config)
    spans = blocks.spans(config, blocks.all_but_every(config.size("sliding_window_pattern", 4)))
    for layer in blocks.decoder(model, config):
        layer.norm("input_layernorm")
        blocks.attention(layer / "self_attn", heads, bias=config.flag("attention_bias"), span=spans[layer.index])
        blocks.mlp(layer / "mlp", config.size("intermediate_size"))
