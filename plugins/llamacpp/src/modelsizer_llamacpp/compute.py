"""The compute buffers: the most that is alive at once in the graph of one micro-batch.

The multiples of the model's widths count the tensors alive at each peak, and were checked against
`llama-fit-params`. ggml's allocator also leaves holes, which no formula follows exactly.
"""

from collections.abc import Iterator
from typing import NamedTuple

from modelsizer.plugin import Backend
from modelsizer_llamacpp.cache import FLOAT_BYTES, cell_bytes
from modelsizer_llamacpp.layers import Layer, Tensors
from modelsizer_llamacpp.layout import Layout
from modelsizer_llamacpp.settings import Cells, Placement
from modelsizer_llamacpp.shares import Share, first_gpu_layer, parked_layers

PIPELINE_COPIES = 4
# From this many tokens on, the first GPU computes the host's layers too, copying in one tensor at a time.
OFFLOAD_BATCH = 32
# These backends build a buffer of chunks. A larger tensor gets one of its own, which only a smaller can use again.
CHUNK_BYTES = {Backend.VULKAN: 1 << 30}


class Peak(NamedTuple):
    """A moment when much is alive: one large tensor, and the rest."""

    tensor_bytes: int
    rest_bytes: int


class Graph:
    """One model's graph at one context size. Figures without a unit are floats for each token."""

    def __init__(self, layout: Layout, cells: Cells) -> None:
        self._layout, self._cells, self._width = layout, cells, layout.width
        self._mask = sum(map(cells.within, layout.windows | {None})) if layout.windows else 0
        self._scores = 0 if cells.settings.flash_attention else layout.heads * cells.stream

    def host_bytes(self, share: Share, placement: Placement) -> int:
        inputs = self._mask * (PIPELINE_COPIES if self._is_pipeline(placement) else 1) + 2 * self._width
        if self._is_staging(placement):
            return self._bytes(inputs + max((2 * layer.recurrent_width for layer, _ in share.layers), default=0))
        return max([self._bytes(inputs), *map(sum, self._own_peaks(share, logits_widths=3))])

    def gpu_bytes(self, share: Share, placement: Placement, gpu: int, backend: Backend) -> int:
        peaks = list(self._own_peaks(share, logits_widths=1))
        if gpu == 0 and self._is_staging(placement):
            peaks += self._staging_peaks(share, placement, backend in CHUNK_BYTES)
        if not peaks:
            return 0
        chunk_bytes = CHUNK_BYTES.get(backend)
        apart = {peak.tensor_bytes for peak in peaks if peak.tensor_bytes > chunk_bytes} if chunk_bytes else set()
        shared_bytes = max(rest if tensor in apart else tensor + rest for tensor, rest in peaks)
        return sum(apart) + shared_bytes + self._pipeline_bytes(placement, gpu)

    def _bytes(self, floats: float) -> int:
        return int(floats * FLOAT_BYTES * self._cells.ubatch)

    def _is_staging(self, placement: Placement) -> bool:
        return placement.uses_gpus and self._cells.ubatch >= OFFLOAD_BATCH

    def _is_pipeline(self, placement: Placement) -> bool:
        if len(placement.gpu_layers) < 2 or not placement.kv_on_gpu:
            return False
        return not first_gpu_layer(self._layout, placement) and not parked_layers(self._layout, placement)

    def _pipeline_bytes(self, placement: Placement, gpu: int) -> int:
        """Copies of a card's inputs. The first gets the mask in 32 bits, and passes it on in 16."""
        if not self._is_pipeline(placement):
            return 0
        is_first = not any(placement.gpu_layers[:gpu])
        inputs = self._mask + self._width if is_first else 0.5 * self._mask + 2 * self._width
        return self._bytes(PIPELINE_COPIES * inputs)

    def _own_peaks(self, share: Share, logits_widths: int) -> Iterator[Peak]:
        if share.has_output:
            yield Peak(self._bytes(self._layout.vocabulary), self._bytes(logits_widths * self._width))
        for layer, _ in share.layers:
            yield self._attention(layer)
            yield self._feed_forward(layer)

    def _attention(self, layer: Layer, beside_bytes: int = 0) -> Peak:
        # The mask arrives in 32 bits and is cast to 16; only the cast outlives the first attention.
        rest = 1.5 * self._mask + 2 * self._width + 3 * max(layer.attention_width, self._width)
        return Peak(self._bytes(self._scores), self._bytes(rest) + beside_bytes)

    def _feed_forward(self, layer: Layer) -> Peak:
        widths = 1.5 if layer.is_ungated else 3
        inner = max(widths * layer.feed_forward_width, 2 * layer.expert_output_width, 5 * layer.recurrent_width)
        return Peak(0, self._bytes(0.5 * self._mask + 4 * self._width + inner))

    def _staging_peaks(self, share: Share, placement: Placement, is_chunked: bool) -> Iterator[Peak]:
        layout = self._layout
        first = first_gpu_layer(layout, placement)
        # Across chunks, or between layers of two lengths, one layer's scores do not reuse the place of the last.
        spare_scores_bytes = self._bytes(self._scores) if is_chunked or len(layout.windows) > 1 else 0
        cache_bytes = 0
        for layer, _ in layout.tally(range(first if placement.kv_on_gpu else layout.positions)):
            cache_bytes = max(cache_bytes, self._cache_bytes(layer))
            yield self._attention(layer, cache_bytes + spare_scores_bytes)
        for layer, _ in layout.tally(range(first)):
            yield self._feed_forward(layer)
            yield from self._staged(layer, layer.resident, hole_bytes=0)
        for layer, _ in layout.tally(range(max(first, parked_layers(layout, placement)))):
            # Experts are too large for the holes that the mask, the cache and a lone up projection leave.
            up_bytes = layer.movable.largest_bytes[1] if layer.has_ungated_experts else 0
            yield from self._staged(layer, layer.movable, hole_bytes=self._bytes(self._mask) + cache_bytes + up_bytes)
        if first >= len(layout.layers) and (share.has_output or first == layout.positions):
            yield self._logits_after_staging(0 if share.has_output else layout.output.largest_bytes[0])

    def _cache_bytes(self, layer: Layer) -> int:
        """Attention runs on the GPU, so a cache in RAM is copied there, a layer at a time."""
        cells, settings = self._cells, self._cells.settings
        stream_bytes = sum(cells.within(rows.window) * cell_bytes(self._layout, rows, settings) for rows in layer.rows)
        return settings.streams * stream_bytes + FLOAT_BYTES * layer.state_elements * settings.slots

    def _staged(self, layer: Layer, tensors: Tensors, hole_bytes: int) -> Iterator[Peak]:
        inner = layer.feed_forward_width + max(layer.feed_forward_width, layer.expert_output_width)
        rest_bytes = self._bytes(0.5 * self._mask + 3 * self._width + inner) + hole_bytes
        return (Peak(tensor_bytes, rest_bytes) for tensor_bytes in tensors.largest_bytes if tensor_bytes)

    def _logits_after_staging(self, output_bytes: int) -> Peak:
        """A dense last layer's matrix is still in the way when the logits are placed."""
        last, logits_bytes = self._layout.layers[-1], self._bytes(self._layout.vocabulary)
        held_bytes = last.resident.largest_bytes[0] + self._bytes(last.feed_forward_width + self._width)
        rest_bytes = self._bytes(self._width) + (0 if last.expert_output_width else held_bytes)
        return Peak(max(output_bytes, logits_bytes), min(output_bytes, logits_bytes) + rest_bytes)
