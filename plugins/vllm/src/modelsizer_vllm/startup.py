"""What vLLM ends up with when it starts under one layout, with one context."""

import math
from bisect import bisect_left
from functools import cached_property

import attrs

from modelsizer.plugin import Backend, Device
from modelsizer_vllm.deployment import GIB, Deployment
from modelsizer_vllm.overheads import Overhead
from modelsizer_vllm.placement import Placement, Stage, free_bytes, total_bytes

Rows = tuple[tuple[str, int], ...]
# From 0.34, what is left free for fragmentation: a floor, or a share of the profiling peak.
MARGIN_FLOOR_BYTES = {Backend.CUDA: GIB, Backend.ROCM: 3 * GIB}
MARGIN_SHARE = 0.75
MARGINAL_BYTES = GIB  # start-ups with equal flags differ by this much
UNLIMITED_TOKENS = 1 << 24  # bounds the search for a model that states no limit


@attrs.frozen(kw_only=True)
class Rank:
    device: Device
    stage: Stage
    overhead: Overhead
    withheld: Rows
    """What is not vLLM's to use."""
    charges: Rows
    """What it uses beside the cache."""

    @property
    def weight_bytes(self) -> int:
        return self.stage.shard.held - self.stage.offloaded_bytes

    @cached_property
    def cache_bytes(self) -> int:
        return total_bytes(self.device) - _sum(self.withheld) - _sum(self.charges)

    @property
    def untouched_bytes(self) -> int:
        """Of the memory that is free beforehand."""
        return _sum(self.withheld) - (total_bytes(self.device) - free_bytes(self.device))


def _sum(rows: Rows) -> int:
    return sum(size for _, size in rows)


@attrs.frozen(eq=False)
class StartUp:
    placement: Placement
    context_tokens: int

    @property
    def deployment(self) -> Deployment:
        return self.placement.deployment

    @cached_property
    def ranks(self) -> list[Rank]:
        """One for each card. Equal cards of a stage share one value."""
        size = self.placement.layout.tensor
        ranks: list[Rank] = []
        for index, (stage, overhead) in enumerate(zip(self.placement.stages, self._overheads, strict=True)):
            for device in self.placement.devices[index * size : (index + 1) * size]:
                if len(ranks) % size and ranks[-1].device is device:
                    ranks.append(ranks[-1])
                else:
                    withheld, charges = self._withheld(device, overhead), self._charges(stage, overhead)
                    ranks.append(
                        Rank(device=device, stage=stage, overhead=overhead, withheld=withheld, charges=charges)
                    )
        return ranks

    @cached_property
    def blocks(self) -> int:
        """Every rank keeps as many as the poorest has room for."""
        fixed_bytes = self.deployment.flags.kv_cache_memory_bytes
        paged = [rank for rank in self.ranks if rank.stage.block_bytes]
        return max(0, min(((fixed_bytes or rank.cache_bytes) // rank.stage.block_bytes for rank in paged), default=0))

    @cached_property
    def blocks_per_request(self) -> int:
        return self.blocks_for(self.context_tokens)

    @property
    def concurrency(self) -> float:
        return self.blocks / self.blocks_per_request

    @property
    def logged_tokens(self) -> int:
        if self.deployment.rules.counts_tokens_by_concurrency:
            return self.blocks * self.context_tokens // self.blocks_per_request
        paging = self.placement.slicing.paging
        return self.blocks // len(paging.groups) * paging.block_tokens

    @cached_property
    def default_utilization(self) -> float:
        return 1.0 if self.deployment.resizes_cache else self.deployment.rules.utilization

    @cached_property
    def utilization(self) -> float:
        """The user's; else the default, or less if the free memory or the reserve call for that."""
        if pinned := self.deployment.flags.gpu_memory_utilization:
            return pinned
        if self.deployment.resizes_cache and self.deployment.hardware.reserve is None:
            return self.default_utilization
        return min(self.default_utilization, self.free_utilization)

    @cached_property
    def free_utilization(self) -> float:
        """The highest that the free memory and the reserve allow."""
        outside = max(self._outside_budget(overhead) for overhead in self._overheads)
        shares = ((free_bytes(card) - outside - self.reserve_bytes(card)) / total_bytes(card) for card in self._cards)
        return max(1, math.floor(100 * min(shares))) / 100

    @cached_property
    def lacks_free_memory(self) -> bool:
        """Unless it resizes its cache, vLLM refuses a budget that is not free when it starts."""
        before_start = self._overheads[0].before_start
        is_short = any(self.utilization * total_bytes(card) > free_bytes(card) - before_start for card in self._cards)
        return is_short and not self.deployment.resizes_cache

    @cached_property
    def crowds_graphs(self) -> bool:
        """Whether graphs that the budget does not count may find no room outside it."""
        budgets = ((rank, self.utilization * total_bytes(rank.device)) for rank in self.ranks)
        is_short = any(
            free_bytes(rank.device) - budget < self._outside_budget(rank.overhead) for rank, budget in budgets
        )
        return is_short and not self.deployment.resizes_cache

    def blocks_for(self, context_tokens: int) -> int:
        """Of one request."""
        rules, stages = self.deployment.rules, self.placement.layout.pipeline
        batches = stages + (self.deployment.flags.async_scheduling is not False) if rules.schedules_ahead else 1
        in_flight_tokens = batches * self.deployment.batch(self.context_tokens)[0]
        return self.placement.slicing.paging.blocks_per_request(context_tokens, in_flight_tokens)

    def requests_at(self, context_tokens: int) -> int:
        """How many of this length the cache holds at once."""
        blocks = self.blocks_for(context_tokens)
        return max(0, self.blocks - self.deployment.rules.holds_back_a_block) // blocks if blocks else 0

    def needed_blocks(self, sequences: int) -> int:
        if not self.blocks_per_request:
            return 0
        needed = sequences * self.blocks_per_request + self.deployment.rules.holds_back_a_block
        return max(needed, self.deployment.flags.max_num_seqs or 0) if self.limits_sequences_to_blocks else needed

    @property
    def limits_sequences_to_blocks(self) -> bool:
        deployment = self.deployment
        return (
            deployment.has_states
            and deployment.rules.needs_a_block_for_each_sequence
            and not deployment.flags.enforce_eager
        )

    def spare_bytes(self, sequences: int) -> int:
        """On the tightest rank, with this many requests at full length. Negative if they do not fit."""
        blocks = self.needed_blocks(sequences)
        needs = [(rank, blocks * rank.stage.block_bytes) for rank in self.ranks]
        if fixed_bytes := self.deployment.flags.kv_cache_memory_bytes:
            lacking = min(fixed_bytes - needed for _, needed in needs)
            return lacking if lacking < 0 else min(rank.cache_bytes - fixed_bytes for rank in self.ranks)
        return min(rank.cache_bytes - needed for rank, needed in needs)

    def fits(self, sequences: int) -> bool:
        return self.spare_bytes(sequences) >= 0 and not self.lacks_free_memory

    def is_marginal(self, sequences: int) -> bool:
        if (
            self.lacks_free_memory
        ):  # then the verdict rests on the size of the driver's context, or on nothing estimated
            return all(self.utilization * total_bytes(card) < free_bytes(card) for card in self._cards)
        spare_bytes = self.spare_bytes(sequences)
        return abs(spare_bytes) < MARGINAL_BYTES or (spare_bytes > 0 and self.crowds_graphs)

    def reserve_bytes(self, card: Device) -> int:
        reserve = self.deployment.hardware.reserve
        return reserve.bytes_of(total_bytes(card)) if reserve else 0

    @cached_property
    def _cards(self) -> list[Device]:
        return list({id(device): device for device in self.placement.devices}.values())

    @cached_property
    def _overheads(self) -> list[Overhead]:
        layout, stages = self.placement.layout, self.placement.stages
        of_stage = self.placement.slicing.overheads.of_stage
        return [
            of_stage(
                layout, len(stage.layers), self.context_tokens, is_first=stage is stages[0], is_last=stage is stages[-1]
            )
            for stage in stages
        ]

    def _outside_budget(self, overhead: Overhead) -> int:
        return overhead.before_start + (0 if self.deployment.rules.charges_graphs else overhead.graphs)

    def _withheld(self, device: Device, overhead: Overhead) -> Rows:
        total = total_bytes(device)
        taken = (("in use by other programs", total - free_bytes(device)), ("driver's context", overhead.before_start))
        if self.deployment.flags.kv_cache_memory_bytes:
            return *taken, ("reserve", self.reserve_bytes(device))
        unrequested: Rows = ((f"beyond utilization {self.utilization:g}", total - math.ceil(self.utilization * total)),)
        if not self.deployment.resizes_cache:
            return unrequested
        margin = max(MARGIN_FLOOR_BYTES[device.backend], int(MARGIN_SHARE * overhead.peak))
        return max((*taken, ("vLLM's safety margin", margin)), unrequested, key=_sum)

    def _charges(self, stage: Stage, overhead: Overhead) -> Rows:
        counts_graphs = self.deployment.rules.charges_graphs or bool(self.deployment.flags.kv_cache_memory_bytes)
        return (
            ("weights", stage.shard.held - stage.offloaded_bytes),
            ("profiling peak", overhead.peak),
            ("CUDA graphs", overhead.graphs * counts_graphs),
            ("libraries and communication" if self.placement.layout.ranks > 1 else "libraries", overhead.libraries),
        )


def longest_context(placement: Placement, sequences: int, spare_bytes: int = 0) -> int | None:
    """The longest context at which this many requests fit at once, up to the model's limit."""

    def overflows(tokens: int) -> bool:
        return StartUp(placement, tokens).spare_bytes(sequences) < spare_bytes

    lengths = range(1, (placement.deployment.geometry.max_context or UNLIMITED_TOKENS) + 1)
    return (bisect_left(lengths, True, key=overflows) or None) if overflows(lengths[-1]) else lengths[-1]
