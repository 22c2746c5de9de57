"""Decode speed. A token takes the time to read its weights and its cache, and a fixed time for each layer.

Devices work in turn, so their times add up. The constants were fitted by backend, never by device, to published
llama-bench results; docs/llamacpp.md gives the method.
"""

import attrs

from modelsizer.plugin import Backend, Speed, format_speed
from modelsizer_llamacpp.cache import FLOAT_BYTES, cell_bytes
from modelsizer_llamacpp.memory import Sizer
from modelsizer_llamacpp.settings import Placement
from modelsizer_llamacpp.shares import Share, first_gpu_layer, gpu_share, host_share, parked_layers

# Two channels of DDR4-3200 give 51, and of DDR5-5600, 90.
ASSUMED_RAM_GBS = 64
# Routing and recurrence take more, and smaller, kernels than a dense layer does.
BUSY_LAYER_FACTOR = 1.7
# There and back, for a layer whose experts or cache are in RAM.
ROUND_TRIP_SECONDS = 60e-6
ASSUMED_RAM_SPREAD = 1.4
NOTABLE_FALL = 0.8


@attrs.frozen
class Pace:
    weight_efficiency: float
    """The share of the nominal bandwidth that reading weights reaches."""
    cache_efficiency: float
    parameters_per_second: float
    """Unpacking and multiplying, which is why a quant half the size is not twice as fast."""
    layer_seconds: float
    """Launching kernels and waiting for them."""
    low: float
    high: float
    """The range of measurements, as multiples of the estimate."""


PACES = {
    Backend.CUDA: Pace(0.92, 0.70, 8e12, 55e-6, 0.72, 1.18),
    Backend.ROCM: Pace(0.90, 0.60, 8e12, 80e-6, 0.70, 1.20),
    Backend.METAL: Pace(0.92, 0.45, 2e12, 110e-6, 0.70, 1.25),
    Backend.VULKAN: Pace(0.90, 0.70, 3e12, 60e-6, 0.50, 1.30),
    Backend.SYCL: Pace(0.75, 0.70, 4e12, 100e-6, 0.45, 1.30),
    Backend.CPU: Pace(0.75, 0.50, 1e12, 30e-6, 0.65, 1.25),
}


def decode_speed(sizer: Sizer, placement: Placement, depth_tokens: int, context_tokens: int) -> Speed:
    """At that depth, with a note on how far it falls as the context fills."""
    speed = _speed_at(sizer, placement, depth_tokens)
    if speed.decode_tps is None:
        return speed
    full = _speed_at(sizer, placement, context_tokens)
    when_full = full.decode_tps or 0
    notes = (
        f"with {depth_tokens:,} tokens in the cache" if depth_tokens else "",
        f"{format_speed(when_full)} with the context full" if when_full < NOTABLE_FALL * speed.decode_tps else "",
        f"RAM is assumed to give {ASSUMED_RAM_GBS} GB/s" if full.is_assumed else "",
        "the draft model's gain is not counted" if sizer.draft else "",
    )
    note = "; ".join(filter(None, notes)) or None
    return attrs.evolve(speed, full_context_tps=when_full, is_assumed=full.is_assumed, note=note)


def _speed_at(sizer: Sizer, placement: Placement, depth_tokens: int) -> Speed:
    layout, ram_gbs = sizer.layout, sizer.hardware.ram.bandwidth_gbs
    host = host_share(layout, placement)
    host_seconds = _seconds(sizer, host, PACES[Backend.CPU], ram_gbs or ASSUMED_RAM_GBS, depth_tokens)
    times = [(PACES[Backend.CPU], host_seconds + ROUND_TRIP_SECONDS * _round_trips(sizer, placement))]
    for gpu, device in enumerate(sizer.gpus):
        if placement.gpu_layers[gpu]:
            if device.bandwidth_gbs is None:
                return Speed(note=f"give the bandwidth of {sizer.gpu_names[gpu]} with --bandwidth")
            pace, share = PACES[device.backend], gpu_share(layout, placement, gpu)
            times.append((pace, _seconds(sizer, share, pace, device.bandwidth_gbs, depth_tokens)))
    doubt_seconds = 0 if ram_gbs else host_seconds
    slowest = sum(seconds / pace.low for pace, seconds in times) + doubt_seconds * (ASSUMED_RAM_SPREAD - 1)
    fastest = sum(seconds / pace.high for pace, seconds in times) - doubt_seconds * (1 - 1 / ASSUMED_RAM_SPREAD)
    return Speed(
        decode_tps=_per_second(sum(seconds for _, seconds in times)),
        low=_per_second(slowest),
        high=_per_second(fastest),
        is_assumed=doubt_seconds > 0,
    )


def _seconds(sizer: Sizer, share: Share, pace: Pace, bandwidth_gbs: float, depth_tokens: int) -> float:
    cache_bytes = sum(
        count * min(depth_tokens, rows.window or depth_tokens) * cell_bytes(sizer.layout, rows, sizer.settings)
        for rows, count in share.rows
    )
    cache_bytes += 2 * FLOAT_BYTES * share.state_elements  # read, and written back
    layers = sum(
        count * (BUSY_LAYER_FACTOR if layer.expert_output_width or layer.state_elements else 1)
        for layer, count in share.layers
    )
    read_bytes = share.read_bytes / pace.weight_efficiency + cache_bytes / pace.cache_efficiency
    compute_seconds = share.read_parameters / pace.parameters_per_second + layers * pace.layer_seconds
    return read_bytes / (bandwidth_gbs * 1e9) + compute_seconds


def _round_trips(sizer: Sizer, placement: Placement) -> int:
    first = first_gpu_layer(sizer.layout, placement)
    without_cache = 0 if placement.kv_on_gpu else len(sizer.layout.layers) - first
    return max(0, parked_layers(sizer.layout, placement) - first) + max(0, without_cache)


def _per_second(seconds: float) -> float:
    return float(f"{1 / seconds:.3g}")
