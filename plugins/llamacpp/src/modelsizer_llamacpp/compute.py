"""The compute buffers: the most that is alive at once in the graph of one micro-batch.

The multiples of the model's widths count the tensors alive at each peak, and were checked against
`llama-fit-params`. ggml's allocator also leaves holes, which no formula follows exactly.
"""

from collections.abc import Iterator

from modelsizer_llamacpp.cache import FLOAT_BYTES
from modelsizer_llamacpp.layout import Layer, Layout, Tensors
from modelsizer_llamacpp.settings import Cells, Placement
from modelsizer_llamacpp.shares import Share, first_gpu_layer, parked_layers

PIPELINE_COPIES = 4
# From this many tokens on, the first GPU computes the host's layers too, copying in one tensor at a time.
OFFLOAD_BATCH = 32


class Graph:
    """One model's graph at one context size. Figures without a unit are floats for each token."""

    def __init__(self, layout: Layout, cells: Cells) -> None:
        self._layout, self._cells = layout, cells
        self._token_bytes = FLOAT_BYTES * cells.ubatch
        self._mask = sum(map(cells.within, layout.windows | {None})) if layout.windows else 0
        self._scores = 0 if cells.settings.flash_attention else layout.heads * cells.stream

    def host_bytes(self, share: Share, placement: Placement) -> int:
        width = self._layout.width
        if not placement.uses_gpus or self._cells.ubatch < OFFLOAD_BATCH:
            return self._bytes(max(self._peaks(share, logits_slack=2 * width), default=self._mask + 2 * width))
        inputs = self._mask * (PIPELINE_COPIES if self._is_pipeline(placement) else 1) + 2 * width
        recurrent = max((2 * layer.recurrent_width for layer, _ in share.layers), default=0)
        return self._bytes(inputs + recurrent + (self._scores if share.rows else 0))

    def gpu_bytes(self, share: Share, placement: Placement, gpu: int) -> int:
        peak_bytes = self._bytes(max(self._peaks(share), default=0))
        if peak_bytes and self._is_pipeline(placement):
            return peak_bytes + self._bytes(PIPELINE_COPIES * (self._mask + self._layout.width))
        if gpu == 0 and placement.uses_gpus and self._cells.ubatch >= OFFLOAD_BATCH:
            return max(peak_bytes, *self._staging_bytes(share, placement), 0)
        return peak_bytes

    def _bytes(self, floats: float) -> int:
        return int(floats * self._token_bytes)

    def _is_pipeline(self, placement: Placement) -> bool:
        is_whole = not first_gpu_layer(self._layout, placement) and not parked_layers(self._layout, placement)
        return len(placement.gpu_layers) > 1 and is_whole and placement.kv_on_gpu

    def _peaks(self, share: Share, logits_slack: int = 0) -> Iterator[float]:
        if share.has_output:
            yield self._logits() + logits_slack
        for layer, _ in share.layers:
            yield self._layer_peak(layer)

    def _logits(self) -> int:
        return self._layout.vocabulary + self._layout.width

    def _layer_peak(self, layer: Layer) -> float:
        width = self._layout.width
        # The mask arrives in 32 bits and is cast to 16; only the cast outlives the first attention.
        attention = 1.5 * self._mask + 2 * width + 3 * max(layer.attention_width, width) + self._scores
        inner = max(3 * layer.feed_forward_width, 2 * layer.expert_output_width, 5 * layer.recurrent_width)
        return max(attention, 0.5 * self._mask + 4 * width + inner)

    def _staging_bytes(self, share: Share, placement: Placement) -> Iterator[int]:
        layout = self._layout
        first = first_gpu_layer(layout, placement)
        for layer, _ in layout.tally(range(first)):
            yield self._bytes(self._layer_peak(layer))
            yield self._staged_bytes(layer, layer.resident)
        for layer, _ in layout.tally(range(max(first, parked_layers(layout, placement)))):
            yield self._staged_bytes(layer, layer.movable)
        if first >= len(layout.layers) and (share.has_output or first == layout.positions):
            # The last layer's matrix is still in the way when the logits are placed.
            last = layout.layers[-1]
            held_bytes = last.resident.largest_bytes[0] + self._bytes(last.feed_forward_width + layout.width)
            output_bytes = 0 if share.has_output else layout.output.largest_bytes[0]
            yield self._bytes(self._logits()) + output_bytes + (0 if last.expert_output_width else held_bytes)

    def _staged_bytes(self, layer: Layer, tensors: Tensors) -> int:
        largest, _ = tensors.largest_bytes
        inner = max(2 * layer.feed_forward_width, layer.feed_forward_width + layer.expert_output_width)
        return largest + self._bytes(0.5 * self._mask + 3 * self._layout.width + inner)
