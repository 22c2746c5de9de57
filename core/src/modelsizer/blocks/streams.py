"""Hyper-connections: several residual streams in place of one."""

from modelsizer.blocks.module import Module


def hyper_connections(layer: Module, streams: int) -> None:
    """Add `hc_attn` and `hc_ffn`, by which attention and the MLP read, write and mix several residual `streams`."""
    outputs = (2 + streams) * streams
    for name in ("hc_attn", "hc_ffn"):
        layer.tensor(f"{name}_fn", outputs, streams * layer.width)
        layer.tensor(f"{name}_base", outputs)
        layer.tensor(f"{name}_scale", 3)
