"""How far back each layer looks."""

from collections.abc import Callable

from modelsizer.blocks.attention import FULL
from modelsizer.blocks.pattern import layer_kinds
from modelsizer.config import Config
from modelsizer.values.cache import Span


def spans(
    config: Config, slides: Callable[[int], bool] = lambda index: True, *, switch: str | None = None
) -> list[Span]:
    """Each layer's span, by `layer_types`. Without that key, `slides(index)` tells who uses the window or chunk."""
    if switch and not config.flag(switch):
        config = config.with_values(sliding_window=None)
    window, chunk = config.optional_size("sliding_window"), config.optional_size("attention_chunk_size")
    sliding, chunked = Span(tokens=window), Span(tokens=chunk, chunked=chunk is not None)
    by_type = {"attention": FULL, "full_attention": FULL, "sliding_attention": sliding, "chunked_attention": chunked}
    local = sliding if window else chunked
    return layer_kinds(config, "layer_types", by_type, lambda index: local if slides(index) else FULL)


def all_but_every(period: int) -> Callable[[int], bool]:
    """The usual `slides`: each run of `period` layers ends with a full one."""
    return lambda index: (index + 1) % period != 0


def rope_layers(config: Config) -> Callable[[int], bool]:
    """Whether a layer uses RoPE. In `no_rope_layers`, 1 means that it does, despite the name."""
    if not config.counts("no_rope_layers"):
        return all_but_every(config.size("no_rope_layer_interval", 4))
    marks = config.per_layer("no_rope_layers", config.depth("num_hidden_layers"))
    return lambda index: marks[index] > 0
