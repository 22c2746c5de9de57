"""The mixers of Mamba and Mamba-2. They read the keys that Jamba and Bamba use; other families alias theirs."""

import math

from modelsizer.plugin import Config, Module, Role, Split, StateKind
from modelsizer_hybrid.recurrence import keep_state, scaled_width, short_convolution


def expanded_width(config: Config) -> int:
    """The usual width inside a mixer: a multiple of the hidden size."""
    return scaled_width(config, "mamba_expand", config.size("hidden_size"))


def mamba_mixer(at: Module, config: Config, width: int, *, inner_norms: bool = False) -> None:
    """`inner_norms` adds Jamba's norms of the time step and of the B and C matrices."""
    state, bias = config.size("mamba_d_state"), config.flag("mamba_proj_bias")
    step_rank = _size_or_auto(config, "mamba_dt_rank", math.ceil(at.width / 16))
    at.linear("in_proj", 2 * width, at.width, Role.RECURRENT_INPUT, bias=bias)
    conv_elements = _convolution(at, config, width)
    at.linear("x_proj", step_rank + 2 * state, width, split=Split.INPUT)
    at.linear("dt_proj", width, step_rank, bias=True, split=Split.OUTPUT)
    at.tensor("A_log", width, state, split=Split.OUTPUT)
    at.tensor("D", width, split=Split.OUTPUT)
    if inner_norms:
        at.norm("dt_layernorm", width=step_rank)
        at.norm("b_layernorm", "c_layernorm", width=state)
    at.linear("out_proj", at.width, width, Role.RECURRENT_OUTPUT, bias=bias)
    keep_state(at, config, StateKind.MAMBA, conv_elements, width * state)


def mamba2_mixer(at: Module, config: Config, width: int, *, norm: bool = True, output_bias: bool | None = None) -> None:
    """`output_bias` follows the input projection's unless given."""
    heads, state, bias = config.size("mamba_n_heads"), config.size("mamba_d_state"), config.flag("mamba_proj_bias")
    if heads * _size_or_auto(config, "mamba_d_head", width // heads) != width:
        raise config.error("mamba_n_heads", f"the heads together must be as wide as the mixer, {width}")
    channels = width + 2 * config.size("mamba_n_groups") * state
    at.linear("in_proj", width + channels + heads, at.width, Role.RECURRENT_INPUT, bias=bias)
    conv_elements = _convolution(at, config, channels)
    for name in ("dt_bias", "A_log", "D"):
        at.tensor(name, heads, split=Split.OUTPUT)
    if norm:
        at.tensor("norm.weight", width, role=Role.NORM, split=Split.OUTPUT)
    at.linear("out_proj", at.width, width, Role.RECURRENT_OUTPUT, bias=bias if output_bias is None else output_bias)
    keep_state(at, config, StateKind.MAMBA, conv_elements, width * state)


def _convolution(at: Module, config: Config, channels: int) -> int:
    kernel, bias = config.size("mamba_d_conv", 4), config.flag("mamba_conv_bias", True)
    return short_convolution(at, "conv1d", channels, kernel, bias=bias)


def _size_or_auto(config: Config, key: str, automatic: int) -> int:
    return automatic if config.get(key, "auto") == "auto" else config.size(key)
