"""Hyper-connections: several residual streams in place of one."""

from modelsizer.blocks.module import Module


def hyper_connections(layer: Module, streams: int) -> None:
    """What a layer's attention and its MLP each need to read the streams, write to them and mix them."""
    for name in ("hc_attn", "hc_ffn"):
        stream_mixer(layer, name, streams, outputs=(2 + streams) * streams, scales=3)


def stream_mixer(at: Module, name: str, streams: int, *, outputs: int, scales: int) -> None:
    """Computes `outputs` mixing weights from all the streams."""
    at.tensor(f"{name}_fn", outputs, streams * at.width)
    at.tensor(f"{name}_base", outputs)
    at.tensor(f"{name}_scale", scales)
