"""Linear attention by the gated delta rule, in Qwen's form and in Kimi's."""

from modelsizer.plugin import Config, Module, Role, Split, StateKind
from modelsizer_hybrid.recurrence import keep_state, short_convolution


def gated_delta_net(at: Module, config: Config, *, fused: bool = False) -> None:
    """One decay for each head. `fused` stores the four input projections as two."""
    key_heads, key_dim = config.size("linear_num_key_heads"), config.size("linear_key_head_dim")
    heads, value_dim = config.size("linear_num_value_heads"), config.size("linear_value_head_dim")
    value_width = heads * value_dim
    channels = 2 * key_heads * key_dim + value_width
    if fused:
        projections = {"qkvz": channels + value_width, "ba": 2 * heads}
    else:
        projections = {"qkv": channels, "z": value_width, "b": heads, "a": heads}
    for name, outputs in projections.items():
        at.linear(f"in_proj_{name}", outputs, at.width, Role.RECURRENT_INPUT)
    conv_elements = short_convolution(at, "conv1d", channels, config.size("linear_conv_kernel_dim"))
    for name in ("dt_bias", "A_log"):
        at.tensor(name, heads, split=Split.OUTPUT)
    at.norm("norm", width=value_dim)
    at.linear("out_proj", at.width, value_width, Role.RECURRENT_OUTPUT)
    keep_state(at, config, StateKind.DELTA_NET, conv_elements, key_dim * value_width)


def kimi_delta_attention(at: Module, config: Config) -> None:
    """One decay for each channel. The decay and the output gate are each computed through a low rank."""
    stated = config.child("linear_attn_config")
    heads = stated.size("num_heads", config.size("linear_num_heads"))
    dim = stated.size("head_dim", config.size("linear_head_dim"))
    kernel = stated.size("short_conv_kernel_size", config.size("linear_conv_kernel_dim"))
    width, conv_elements = heads * dim, 0
    for name in "qkv":
        at.linear(f"{name}_proj", width, at.width, Role.RECURRENT_INPUT)
        conv_elements += short_convolution(at, f"{name}_conv1d", width, kernel)
    for name in "fg":
        at.linear(f"{name}_a_proj", dim, at.width)
        at.linear(f"{name}_b_proj", width, dim, split=Split.OUTPUT)
    at.linear("b_proj", heads, at.width, Role.RECURRENT_INPUT)
    at.tensor("dt_bias", width, split=Split.OUTPUT)
    at.tensor("A_log", heads, split=Split.OUTPUT)
    at.norm("o_norm", width=dim)
    at.linear("o_proj", at.width, width, Role.RECURRENT_OUTPUT)
    keep_state(at, config, StateKind.DELTA_NET, conv_elements, dim * width)
