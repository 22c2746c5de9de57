"""Families with Llama's attention and an MLP that has no gate."""

from modelsizer.plugin import Config, Heads, Module, blocks, family

_UNGATED = ("up_proj", "down_proj")


@family(
    vocab_size=49152,
    hidden_size=3072,
    intermediate_size=12288,
    num_hidden_layers=30,
    num_attention_heads=24,
    num_key_value_heads=2,
    max_position_embeddings=4096,
    tie_word_embeddings=True,
    use_bias=True,
)
def starcoder2(config: Config, model: Module) -> None:
    bias = config.flag("use_bias")
    _ungated(config.with_values(attention_bias=bias, mlp_bias=bias), model, ("c_fc", "c_proj"), norm_bias=True)


@family(
    vocab_size=256000,
    hidden_size=6144,
    intermediate_size=24576,
    num_hidden_layers=32,
    num_attention_heads=48,
    max_position_embeddings=4096,
    partial_rotary_factor=0.5,
)
def nemotron(config: Config, model: Module) -> None:
    _ungated(config, model, _UNGATED, norm_bias=True)


@family(
    vocab_size=32000,
    hidden_size=2560,
    intermediate_size=18432,
    num_hidden_layers=32,
    num_attention_heads=32,
    max_position_embeddings=4096,
)
def arcee(config: Config, model: Module) -> None:
    _ungated(config, model, _UNGATED, norm_bias=False)


@family(
    vocab_size=131072,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    max_position_embeddings=65536,
    hidden_act="xielu",
)
def apertus(config: Config, model: Module) -> None:
    heads, spans, bias = Heads.from_config(config), blocks.spans(config), config.flag("attention_bias")
    for layer in blocks.decoder(model, config):
        layer.norm("attention_layernorm", "feedforward_layernorm")
        blocks.attention(layer / "self_attn", heads, bias=bias, head_norms=True, span=spans[layer.index])
        blocks.mlp(layer / "mlp", config.size("intermediate_size"), names=_UNGATED)
        if config.text("hidden_act") == "xielu":
            layer.tensor("mlp.act_fn.alpha_p", 1)
            layer.tensor("mlp.act_fn.alpha_n", 1)


def _ungated(config: Config, model: Module, mlp_names: tuple[str, str], *, norm_bias: bool) -> None:
    heads, spans = Heads.from_config(config), blocks.spans(config)
    for layer in blocks.decoder(model, config, norm_bias=norm_bias):
        layer.norm("input_layernorm", "post_attention_layernorm", bias=norm_bias)
        blocks.attention(layer / "self_attn", heads, bias=config.flag("attention_bias"), span=spans[layer.index])
        blocks.mlp(layer / "mlp", config.size("intermediate_size"), names=mlp_names, bias=config.flag("mlp_bias"))
