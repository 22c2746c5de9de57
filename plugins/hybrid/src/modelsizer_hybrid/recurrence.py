"""What the families with recurrent layers have in common."""

from collections.abc import Callable

from modelsizer.plugin import Config, Module, Split, StateCache, StateKind, blocks

_MAX_WIDTH = 1 << 40  # as for any size in a config
# transformers' names for the layers of a hybrid, present and past.
_IS_RECURRENT = {
    "linear_attention": True,
    "mamba": True,
    "conv": True,
    "full_attention": False,
    "attention": False,
    "indexed_attention": False,
    "deepseek_sparse_attention": False,
    "qwen_sparse_attention": False,
}


def recurrent_layers(config: Config, usual: Callable[[int], bool]) -> list[bool]:
    """Whether each layer is recurrent: by `layer_types`, else by `usual(index)`."""
    return blocks.layer_kinds(config, "layer_types", _IS_RECURRENT, usual)


def scaled_width(config: Config, key: str, width: int) -> int:
    """`width` times the factor under `key`, rounded down."""
    if not 1 <= width * config.number(key) <= _MAX_WIDTH:
        raise config.error(key, f"must scale a width of {width:,} to one from 1 to {_MAX_WIDTH:,}")
    return int(width * config.number(key))


def short_convolution(at: Module, name: str, channels: int, kernel: int, *, bias: bool = False) -> int:
    """Add a causal convolution of each channel with itself, and return the elements of past input that it keeps."""
    at.convolution(name, channels, 1, kernel, bias=bias, split=Split.OUTPUT)
    return channels * (kernel - 1)


def keep_state(at: Module, config: Config, kind: StateKind, conv_elements: int, recurrent_elements: int) -> None:
    """Declare a layer's state, in the precision that the config asks for."""
    dtype = config.text("mamba_ssm_dtype", config.text("mamba_ssm_cache_dtype", ""))
    at.keep(
        StateCache(
            layer=at.index,
            kind=kind,
            conv_elements=conv_elements,
            recurrent_elements=recurrent_elements,
            full_precision=dtype.lower().removeprefix("torch.") in ("float32", "fp32"),
        )
    )
