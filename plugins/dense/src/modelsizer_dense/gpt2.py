"""GPT-2."""

from modelsizer.plugin import Config, Heads, Module, Role, blocks, family


@family(
    vocab_size=50257,
    hidden_size=768,
    num_hidden_layers=12,
    num_attention_heads=12,
    max_position_embeddings=1024,
    tie_word_embeddings=True,
)
def gpt2(config: Config, model: Module) -> None:
    config = config.with_aliases(
        hidden_size="n_embd",
        num_hidden_layers="n_layer",
        num_attention_heads="n_head",
        max_position_embeddings="n_positions",
    )
    width, count = config.size("hidden_size"), config.size("num_attention_heads")
    heads = Heads(query=count, dim=width // count)
    layers = blocks.decoder(model, config, body="transformer", embedding="wte", layers="h", norm="ln_f", norm_bias=True)
    model.tensor("transformer.wpe.weight", config.size("max_position_embeddings"), width, role=Role.POSITION_EMBEDDING)
    for layer in layers:
        layer.norm("ln_1", "ln_2", bias=True)
        blocks.attention(layer / "attn", heads, names=("c_attn", "c_proj"), bias=True)
        blocks.mlp(layer / "mlp", config.size("n_inner", 4 * width), names=("c_fc", "c_proj"), bias=True)
