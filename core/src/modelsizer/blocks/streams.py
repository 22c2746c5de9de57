"""Hyper-connections: several residual streams in place of one."""

from modelsizer.blocks.module import Module


def hyper_connections(layer: Module, streams: int) -> None:
    """What a layer's attention and its MLP each need to read the streams, write to them and mix them."""
    outputs = (2 + streams) * streams
    for name in ("hc_attn", "hc_ffn"):
        layer.tensor(f"{name}_fn", outputs, streams * layer.width)
        layer.tensor(f"{name}_base", outputs)
        layer.tensor(f"{name}_scale", 3)
