"""What is asked of an engine, and its answer."""

from enum import StrEnum, auto

import attrs

from modelsizer.values.basis import Basis
from modelsizer.values.media import VisualTokens


class Status(StrEnum):
    FITS = auto()
    DOES_NOT_FIT = auto()
    UNKNOWN = auto()


class RunType(StrEnum):
    GPU = auto()
    KV_OFFLOAD = auto()
    EXPERT_OFFLOAD = auto()
    PARTIAL_OFFLOAD = auto()
    CPU = auto()


@attrs.frozen(kw_only=True)
class Workload:
    """What the user wants to run. None leaves the choice to the planner."""

    quant: str | None = None
    imatrix: bool = False
    context_tokens: int | None = None
    """Of one sequence, media included."""
    sequences: int | None = None
    depth_tokens: int = 0
    """Already in the cache when speed is estimated."""
    media: VisualTokens | None = None
    """One image or video of a request."""
    media_count: int = 0
    """How many of them a request holds; 0 if none was asked for."""
    engine_version: str | None = None


@attrs.frozen(kw_only=True)
class Pool:
    """The memory of one device, and what the plan puts there."""

    name: str
    """`host`, `gpu0`, `gpu1`..."""
    device: str | None = None
    capacity_bytes: int | None
    weight_bytes: int = 0
    kv_bytes: int = 0
    state_bytes: int = 0
    compute_bytes: int = 0
    output_bytes: int = 0
    overhead_bytes: int = 0
    reserve_bytes: int = 0

    @property
    def used_bytes(self) -> int:
        """Everything but the reserve."""
        cache_bytes = self.kv_bytes + self.state_bytes
        return self.weight_bytes + cache_bytes + self.compute_bytes + self.output_bytes + self.overhead_bytes


@attrs.frozen(kw_only=True)
class Speed:
    """Tokens a second for one stream."""

    decode_tps: float | None = None
    low: float | None = None
    high: float | None = None


@attrs.frozen(kw_only=True)
class Serving:
    """What a paging server ends up with at start-up, for each rank."""

    kv_cache_bytes: int
    kv_tokens: int
    max_concurrency: float


@attrs.frozen(kw_only=True)
class Alternative:
    """A way out of a plan that spills or does not fit."""

    change: str
    cost: str
    arguments: tuple[str, ...] = ()
    """What to add to `modelsizer fit` to get it."""


@attrs.frozen(kw_only=True)
class Plan:
    status: Status
    reason: str
    basis: Basis = Basis.EXACT
    run_type: RunType | None = None
    quant: str | None = None
    context_tokens: int | None = None
    max_context_tokens: int | None = None
    gpu_layers: int | None = None
    cpu_moe_layers: int | None = None
    pools: tuple[Pool, ...] = ()
    speed: Speed = Speed()
    serving: Serving | None = None
    command: tuple[str, ...] = ()
    alternatives: tuple[Alternative, ...] = ()
    warnings: tuple[str, ...] = ()
