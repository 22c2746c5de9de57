"""How fast one stream decodes, from memory bandwidth alone."""

from modelsizer.plugin import Speed
from modelsizer_vllm.budget import Rank
from modelsizer_vllm.startup import StartUp

BANDWIDTH_SHARE = 0.75  # of the nominal figure, as large matrix-vector kernels reach
LAYER_SECONDS = 50e-6  # a layer's dozen small kernels, replayed from a graph
EAGER_LAYER_SECONDS = 500e-6  # the same when Python launches each
ALL_REDUCE_SECONDS = 20e-6  # two for each layer
LOW, HIGH = 0.5, 1.25


def decode_speed(start: StartUp) -> Speed:
    deployment, layout = start.deployment, start.placement.layout
    if not deployment.generates:
        return Speed()
    if not all(rank.device.bandwidth_gbs for rank in start.ranks):
        return Speed(note="the cards' bandwidth is not known; give --bandwidth")
    if any(rank.stage.offloaded_bytes for rank in start.ranks):
        return Speed(note="offloaded weights cross the PCIe bus, whose speed is not known")
    depth_tokens = min(deployment.workload.depth_tokens, start.context_tokens)
    blocks = start.blocks_for(depth_tokens) if depth_tokens else 0
    stages = (start.ranks[first : first + layout.tensor] for first in range(0, layout.ranks, layout.tensor))
    reading = sum(max(_reading_seconds(rank, blocks) for rank in stage) for stage in stages)
    layer_seconds = EAGER_LAYER_SECONDS if deployment.flags.enforce_eager else LAYER_SECONDS
    tps = 1 / (reading + deployment.layers * (layer_seconds + ALL_REDUCE_SECONDS * (layout.tensor > 1)))
    return Speed(decode_tps=tps, low=LOW * tps, high=HIGH * tps, note="one stream, from bandwidth alone")


def _reading_seconds(rank: Rank, blocks: int) -> float:
    read_bytes = rank.stage.shard.read + blocks * rank.stage.block_bytes
    return read_bytes / (BANDWIDTH_SHARE * (rank.device.bandwidth_gbs or 0) * 1e9)
