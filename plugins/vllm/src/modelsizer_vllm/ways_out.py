"""What would make a server fit. Each way is planned in full before it is offered."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from modelsizer.plugin import Alternative, Part, SettingsError, UnknownError
from modelsizer_vllm.checkpoints import WORTHWHILE_SHARE
from modelsizer_vllm.flags import Flags
from modelsizer_vllm.layouts import CARDS_PER_NODE
from modelsizer_vllm.paging import FP8_DTYPES, cache_dtype
from modelsizer_vllm.placement import total_bytes
from modelsizer_vllm.planner import Planner
from modelsizer_vllm.startup import MARGINAL_BYTES, StartUp
from modelsizer_vllm.wording import layout_text

MAX_NODES = 32
FEW_SEQUENCES = 16
HIGH_UTILIZATION = 0.95
# What machines are built and rented with, and what tensor parallelism alone can fill.
_USUAL_COUNTS = (1, 2, 4, *range(CARDS_PER_NODE, CARDS_PER_NODE * MAX_NODES + 1, CARDS_PER_NODE))
_ALL_COUNTS = sorted({*range(1, CARDS_PER_NODE), *_USUAL_COUNTS})
_MARGINALLY = ", but marginally"
_QUANT_PRICES = {"fp8": "little loss of quality", "awq": "needs a 4-bit checkpoint, with some loss of quality"}


@attrs.frozen(kw_only=True)
class Change:
    title: str
    price: str
    flags: dict[str, Any] = attrs.Factory(dict)
    quant: str | None = None


def ways_out(planner: Planner, start: StartUp) -> tuple[Alternative, ...]:
    if start.broken_limit:  # no memory helps
        return tuple(_shorter_context(planner, start))
    asked = attrs.evolve(planner, workload=attrs.evolve(planner.workload, context_tokens=start.context_tokens))
    ways = [_on_these_cards(asked, change) for change in _settings(asked, start)]
    usual = None if start.budget.lacks_free_memory else _fewest_cards(asked, _USUAL_COUNTS)
    formats = {change.title: _if_it_saves_cards(asked, change, usual) for change in _smaller_formats(asked, start)}
    if not start.budget.lacks_free_memory:
        ways = [*_shorter_context(planner, start), *_fewer_requests(planner, start), *ways]
        ways += _more_cards(asked, usual, in_vain=[title for title, way in formats.items() if way is None])
    return tuple(filter(None, (*ways, *formats.values())))


def _shorter_context(planner: Planner, start: StartUp) -> Iterator[Alternative]:
    option = ("--", "--max-model-len") if planner.flags.max_model_len else ("--context",)
    for spare_bytes, remark in ((MARGINAL_BYTES, ""), (0, _MARGINALLY)):
        if planner.media_tokens < (tokens := planner.round_context(start, spare_bytes)) < start.context_tokens:
            yield Alternative(
                change="A shorter context", cost=f"{tokens:,} tokens{remark}", arguments=(*option, str(tokens))
            )
            return


def _fewer_requests(planner: Planner, start: StartUp) -> Iterator[Alternative]:
    held = min(start.requests_at(start.context_tokens), planner.sequences)
    if 0 < held < planner.sequences:
        clear = bisect_left(range(1, held + 1), True, key=lambda count: start.spare_bytes(count) < MARGINAL_BYTES)
        cost = f"{clear or held:,} at once{_MARGINALLY * (not clear)}, and the rest wait"
        yield Alternative(change="Fewer requests", cost=cost, arguments=("--sequences", str(clear or held)))


def _more_cards(planner: Planner, usual: StartUp | None, in_vain: Sequence[str]) -> Iterator[Alternative | None]:
    """The fewest cards, and the next usual number. `in_vain` names the formats that save none."""
    fewest = _fewest_cards(planner, _ALL_COUNTS)
    if fewest is None or usual is None:
        return
    smaller = [count for count in _USUAL_COUNTS if count < usual.placement.layout.ranks]
    remark = f". {smaller[-1]} would not, even with {' or '.join(in_vain).lower()}" if smaller and in_vain else ""
    yield _on_other_cards(planner, Change(title="GPUs needed", price=f"the fewest that do{remark}"), fewest)
    if fewest.placement.layout.ranks < usual.placement.layout.ranks:
        yield _on_other_cards(planner, Change(title="A usual number", price="room for more requests"), usual)


def _if_it_saves_cards(planner: Planner, change: Change, usual: StartUp | None) -> Alternative | None:
    """A smaller format costs accuracy, so it must fit on these cards, on a smaller machine, or clear of the margin."""
    if way := _on_these_cards(planner, change):
        return way
    start = _fewest_cards(_changed(planner, change), _USUAL_COUNTS)
    is_better = start and (usual is None or _expense(planner, start) < _expense(planner, usual))
    return _on_other_cards(planner, change, start) if is_better else None


def _expense(planner: Planner, start: StartUp) -> tuple[int, bool]:
    return start.placement.layout.ranks, start.is_marginal(planner.sequences)


def _settings(planner: Planner, start: StartUp) -> Iterator[Change]:
    """Changes that keep the cards and the numbers' precision."""
    deployment, flags = start.deployment, start.deployment.flags
    utilization = {"gpu_memory_utilization": min(start.budget.free_utilization, HIGH_UTILIZATION)}
    if start.budget.lacks_free_memory:
        yield Change(title="A budget that is free", price="a smaller cache", flags=utilization)
    elif start.budget.utilization < utilization["gpu_memory_utilization"]:
        yield Change(title="More of each card", price="less room for other programs", flags=utilization)
    if not planner.workload.sequences and deployment.batch(start.context_tokens)[1] > FEW_SEQUENCES:
        price = f"at most {FEW_SEQUENCES} requests at once"
        yield Change(title="A smaller batch", price=price, flags={"max_num_seqs": FEW_SEQUENCES})
    if not flags.enforce_eager:
        yield Change(title="No CUDA graphs", price="slower decoding", flags={"enforce_eager": True})
    if not planner.media_tokens and any(weight.part is Part.VISION for weight in deployment.loaded):
        limits = {"limit_mm_per_prompt": {"image": 0, "video": 0}}
        yield Change(title="Text only", price="no images or video", flags=limits)


def _smaller_formats(planner: Planner, start: StartUp) -> Iterator[Change]:
    if start.blocks_per_request and cache_dtype(start.deployment) not in FP8_DTYPES:
        yield Change(title="An fp8 cache", price="a small loss of accuracy", flags={"kv_cache_dtype": "fp8"})
    present_bytes = sum(start.deployment.loaded.values())
    for quant, price in _QUANT_PRICES.items():
        change = Change(title=f"Weights in {quant}", price=price, quant=quant)
        try:
            changed = _changed(planner, change).deployment
        except (UnknownError, SettingsError):
            continue  # the plugin that predicts quants is absent, or a flag has fixed the format
        if sum(changed.loaded.values()) < WORTHWHILE_SHARE * present_bytes:
            yield change


def _changed(planner: Planner, change: Change) -> Planner:
    workload = attrs.evolve(planner.workload, quant=change.quant or planner.workload.quant)
    return attrs.evolve(planner, workload=workload, flags=attrs.evolve(planner.flags, **change.flags))


def _fewest_cards(planner: Planner, counts: Sequence[int]) -> StartUp | None:
    """The layout that would be chosen on the first of these counts of the largest card that does, if any."""
    card = max(planner.hardware.devices, key=total_bytes)
    unpinned = attrs.evolve(planner.flags, tensor_parallel_size=None, pipeline_parallel_size=None)
    planner = attrs.evolve(planner, flags=unpinned)
    replicas = planner.deployment.joined_replicas
    least_bytes = sum(planner.deployment.loaded.values()) * (not planner.flags.cpu_offload_gb)
    for count in (count for count in counts if count * replicas * total_bytes(card) > least_bytes):
        placements = planner.placements((card,) * count, count)
        filling = [placement for placement in placements if placement.layout.ranks == count]
        if filling and (start := planner.best_of(filling)).fits(planner.sequences):
            return start
    return None


def _on_these_cards(planner: Planner, change: Change) -> Alternative | None:
    start = _changed(planner, change).start()
    return _offer(planner, change, start, "fits", []) if start.fits(planner.sequences) else None


def _on_other_cards(planner: Planner, change: Change, start: StartUp | None) -> Alternative | None:
    if start is None:
        return None
    layout, cards = start.placement.layout, planner.hardware.devices
    count = layout.ranks * planner.deployment.replicas
    arguments = ["--num-gpus", str(count)] * (count > len(cards))
    outcome = f"fits on {layout_text(start)}"
    if planner.has_mixed_cards:
        return Alternative(change=change.title, cost=f"{outcome}, using only {start.ranks[0].device.name}")
    if planner.flags.tensor_parallel_size or planner.flags.pipeline_parallel_size:
        sizes = {"tensor_parallel_size": layout.tensor, "pipeline_parallel_size": layout.pipeline}
        change = attrs.evolve(change, flags=change.flags | sizes)
    return _offer(planner, change, start, outcome, arguments)


def _offer(planner: Planner, change: Change, start: StartUp, outcome: str, arguments: list[str]) -> Alternative:
    if start.is_marginal(planner.sequences):
        outcome += _MARGINALLY
    quant, flags = ["--quant", change.quant] if change.quant else [], list(Flags(**change.flags).words())
    words = (*quant, *arguments, *(["--", *flags] if flags else []))
    return Alternative(change=change.title, cost=f"{outcome}; {change.price}", arguments=words)
