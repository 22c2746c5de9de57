"""InternLM2 and 2.5: Llama with a fused QKV, under the names of its own code."""

from modelsizer.plugin import Config, Heads, Module, blocks, family


@family(bias=True)
def internlm2(config: Config, model: Module) -> None:
    heads = Heads.from_config(config.with_values(head_dim=None))
    for layer in blocks.decoder(model, config, embedding="tok_embeddings", head="output"):
        layer.norm("attention_norm", "ffn_norm")
        blocks.attention(layer / "attention", heads, names=("wqkv", "wo"), bias=config.flag("bias"))
        blocks.mlp(layer / "feed_forward", config.size("intermediate_size"), names=("w1", "w3", "w2"))
