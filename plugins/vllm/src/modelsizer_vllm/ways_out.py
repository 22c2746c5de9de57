"""What would make a server fit. Each way is planned in full before it is offered."""

from collections.abc import Iterator
from typing import Any

import attrs

from modelsizer.plugin import Alternative, Part, SettingsError, UnknownError
from modelsizer_vllm.checkpoints import WORTHWHILE_SHARE
from modelsizer_vllm.flags import Flags
from modelsizer_vllm.layouts import CARDS_PER_NODE
from modelsizer_vllm.paging import FP8_DTYPES, cache_dtype
from modelsizer_vllm.placement import total_bytes
from modelsizer_vllm.planner import CHOSEN_TOKENS_MULTIPLE, Planner
from modelsizer_vllm.startup import StartUp, longest_context
from modelsizer_vllm.wording import layout_text

MAX_NODES = 32
FEW_SEQUENCES = 16
HIGH_UTILIZATION = 0.95
_CARD_COUNTS = (*range(1, CARDS_PER_NODE), *range(CARDS_PER_NODE, CARDS_PER_NODE * MAX_NODES + 1, CARDS_PER_NODE))
_QUANT_PRICES = {"fp8": "little loss of quality", "awq": "needs a 4-bit checkpoint, with some loss of quality"}


@attrs.frozen(kw_only=True)
class Change:
    title: str
    price: str
    flags: dict[str, Any] = attrs.Factory(dict)
    quant: str | None = None


def ways_out(planner: Planner, start: StartUp) -> tuple[Alternative, ...]:
    asked = attrs.evolve(planner, workload=attrs.evolve(planner.workload, context_tokens=start.context_tokens))
    ways = [_on_these_cards(asked, change) for change in _settings(asked, start)]
    if not start.budget.lacks_free_memory:
        more_cards = _on_the_fewest_cards(asked, Change(title="GPUs needed", price="the fewest that do"))
        ways = [*_less_work(planner, start), *ways, more_cards]
    for change in _smaller_formats(asked, start):
        ways.append(_on_these_cards(asked, change) or _on_the_fewest_cards(asked, change))
    return tuple(filter(None, ways))


def _less_work(planner: Planner, start: StartUp) -> Iterator[Alternative]:
    longest = longest_context(start.placement, planner.sequences) or 0
    tokens = longest - longest % CHOSEN_TOKENS_MULTIPLE
    if planner.media_tokens < tokens < start.context_tokens:
        option = ("--", "--max-model-len") if planner.flags.max_model_len else ("--context",)
        yield Alternative(change="A shorter context", cost=f"{tokens:,} tokens", arguments=(*option, str(tokens)))
    sequences = start.requests_at(start.context_tokens)
    if 0 < sequences < planner.sequences:
        cost = f"{sequences:,} at once, and the rest wait"
        yield Alternative(change="Fewer requests", cost=cost, arguments=("--sequences", str(sequences)))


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


def _fewest_cards(planner: Planner) -> StartUp | None:
    """More cards like the largest, in whole nodes beyond the first, under any layout. None if no number helps."""
    card = max(planner.hardware.devices, key=total_bytes)
    unpinned = attrs.evolve(planner.flags, tensor_parallel_size=None, pipeline_parallel_size=None)
    planner = attrs.evolve(planner, flags=unpinned)
    least_bytes = sum(planner.deployment.loaded.values()) * (not planner.flags.cpu_offload_gb)
    for count in _CARD_COUNTS:
        placements = planner.placements((card,) * count, count) if count * total_bytes(card) > least_bytes else ()
        for placement in placements:
            start = StartUp(placement, planner.pinned_tokens or planner.placed_tokens)
            if placement.layout.ranks < count:
                break
            if start.fits(planner.sequences):
                return start
    return None


def _on_these_cards(planner: Planner, change: Change) -> Alternative | None:
    start = _changed(planner, change).start()
    return _offer(planner, change, start, "fits", []) if start.fits(planner.sequences) else None


def _on_the_fewest_cards(planner: Planner, change: Change) -> Alternative | None:
    start = _fewest_cards(_changed(planner, change))
    if start is None:
        return None
    layout, cards = start.placement.layout, planner.hardware.devices
    count = layout.ranks * (planner.flags.data_parallel_size or 1)
    arguments = ["--num-gpus", str(count)] * (count > len(cards))
    outcome = f"fits on {layout_text(layout)}"
    if len({card.total_bytes for card in cards}) > 1:
        return Alternative(change=change.title, cost=f"{outcome}, using only {start.ranks[0].device.name}")
    if planner.flags.tensor_parallel_size or planner.flags.pipeline_parallel_size:
        sizes = {"tensor_parallel_size": layout.tensor, "pipeline_parallel_size": layout.pipeline}
        change = attrs.evolve(change, flags=change.flags | sizes)
    return _offer(planner, change, start, outcome, arguments)


def _offer(planner: Planner, change: Change, start: StartUp, outcome: str, arguments: list[str]) -> Alternative:
    if start.is_marginal(planner.sequences):
        outcome += ", but marginally"
    quant, flags = ["--quant", change.quant] if change.quant else [], list(Flags(**change.flags).words())
    words = (*quant, *arguments, *(["--", *flags] if flags else []))
    return Alternative(change=change.title, cost=f"{outcome}; {change.price}", arguments=words)
