"""Qwen2 (and 1.5, 2.5), which biases its QKV, and Qwen3, which norms its heads."""

from modelsizer.plugin import Config, Heads, Module, blocks, family


@family(
    vocab_size=151936,
    hidden_size=4096,
    intermediate_size=22016,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=32,
    max_position_embeddings=32768,
    sliding_window=4096,
    max_window_layers=28,
)
def qwen2(config: Config, model: Module) -> None:
    _qwen(config, model, bias=True, output_bias=False, head_norms=False)


@family(**qwen2.defaults, head_dim=128)
def qwen3(config: Config, model: Module) -> None:
    bias = config.flag("attention_bias")
    _qwen(config, model, bias=bias, output_bias=bias, head_norms=True)


def _qwen(config: Config, model: Module, *, bias: bool, output_bias: bool, head_norms: bool) -> None:
    heads = Heads.from_config(config)
    spans = blocks.spans(blocks.switched_window(config), lambda index: index >= config.count("max_window_layers"))
    for layer, span in zip(blocks.decoder(model, config), spans, strict=True):
        layer.norm("input_layernorm", "post_attention_layernorm")
        blocks.attention(
            layer / "self_attn", heads, bias=bias, output_bias=output_bias, head_norms=head_norms, span=span
        )
        blocks.mlp(layer / "mlp", config.size("intermediate_size"))
