"""A model laid out on cards: what each stage holds, whatever the context."""

from functools import cached_property, lru_cache

import attrs

from modelsizer.plugin import Device, Parallelism
from modelsizer_vllm.deployment import GIB, Deployment
from modelsizer_vllm.layouts import stage_layers
from modelsizer_vllm.overheads import Overheads
from modelsizer_vllm.paging import Paging, page
from modelsizer_vllm.shards import Shard, Shards


def total_bytes(device: Device) -> int:
    return device.total_bytes or 0


def free_bytes(device: Device) -> int:
    return total_bytes(device) if device.free_bytes is None else device.free_bytes


@attrs.frozen(kw_only=True)
class Stage:
    layers: range
    shard: Shard
    offloaded_bytes: int
    block_bytes: int


@attrs.frozen(eq=False)
class Slicing:
    """What follows from the tensor-parallel size alone, and is shared by every pipeline depth."""

    shards: Shards
    paging: Paging
    overheads: Overheads


@lru_cache(maxsize=64)
def slicing(deployment: Deployment, ranks: int, deals_experts: bool) -> Slicing:
    layout = Parallelism(tensor=ranks, expert=deals_experts)
    return Slicing(Shards(deployment, layout), page(deployment, ranks), Overheads(deployment, layout))


@attrs.frozen(eq=False)
class Placement:
    deployment: Deployment
    layout: Parallelism
    devices: tuple[Device, ...]
    """One for each rank."""
    slicing: Slicing

    @cached_property
    def stages(self) -> list[Stage]:
        stages = []
        most_offloaded = int((self.deployment.flags.cpu_offload_gb or 0) * GIB)
        for index, layers in enumerate(stage_layers(self.deployment.layers, self.layout.pipeline)):
            shard = self.slicing.shards.of_stage(layers, is_first=index == 0, is_last=index == self.layout.pipeline - 1)
            offloaded_bytes, block_bytes = min(most_offloaded, shard.in_layers), self.slicing.paging.block_bytes(layers)
            stages.append(Stage(layers=layers, shard=shard, offloaded_bytes=offloaded_bytes, block_bytes=block_bytes))
        return stages
