"""What else to try when a plan spills into RAM or does not fit. Each way is planned before it is offered."""

import functools
from collections.abc import Iterator

from modelsizer.plugin import Alternative, RunType, SettingsError, Status, UnknownError, format_bytes, format_speed
from modelsizer_llamacpp.choice import first_that, is_quant_open, nominal_bits, quant_choices
from modelsizer_llamacpp.request import Request
from modelsizer_llamacpp.search import Search, fits, largest_context_size
from modelsizer_llamacpp.settings import is_quantized
from modelsizer_llamacpp.shortfall import more_memory
from modelsizer_llamacpp.solution import PLANNING_TOKENS, Solution, solve
from modelsizer_llamacpp.wording import placement_phrase

LEAST_USEFUL_TOKENS = 1024
SMALL_UBATCH = 128
# A change that leaves the model spilling is worth naming only if it gains this much of it for the GPU.
WORTHWHILE_PERCENT = 5


def ways_out(solution: Solution) -> tuple[Alternative, ...]:
    is_spilling = solution.run_type is not RunType.GPU and bool(solution.sizer.gpus)
    if solution.status is Status.UNKNOWN or (solution.status is Status.FITS and not is_spilling):
        return ()
    ways = (_other_placement, _less_context, _smaller_cache, _smaller_quant, _smaller_batch, _no_projector, more_memory)
    return tuple(alternative for way in ways for alternative in way(solution))


def _other_placement(solution: Solution) -> Iterator[Alternative]:
    request = solution.request
    is_refused = request.flags.pins_placement and solution.status is Status.DOES_NOT_FIT
    if not (is_refused or solution.run_type is RunType.KV_OFFLOAD) or request.flags.overrides:
        return
    unpinned = request.with_flags(gpu_layers=None, tensor_split=None, cpu_moe_layers=None, kv_on_gpu=None)
    other = solve(unpinned, solution.checkpoint, may_offload_kv=False)
    if other.status is not Status.FITS:
        return
    placement = other.placement
    words = ["-ngl", str(placement.total_gpu_layers)]
    words += ["-ts", ",".join(map(str, placement.gpu_layers))] * (len(placement.gpu_layers) > 1)
    words += ["--n-cpu-moe", str(placement.cpu_moe_layers)] * solution.sizer.layout.has_experts
    words += ["-kvo"] * (request.flags.kv_on_gpu is False) + ["-dev", "none"] * (not placement.uses_gpus)
    change = {RunType.EXPERT_OFFLOAD: "Experts in RAM", RunType.GPU: "Another placement"}.get(other.run_type)
    price = "slows less as the context fills" if solution.run_type is RunType.KV_OFFLOAD else ""
    yield _offer(solution, other, change or "Layers in RAM", price, ["--", *words])


def _less_context(solution: Solution) -> Iterator[Alternative]:
    """As much as keeps the model wholly on the GPU, or else as much as fits at all, or else a modest one."""
    request, sizer = solution.request, solution.sizer
    tokens = solution.cells.sequence_tokens

    def is_whole(size: int) -> bool:
        return Search(sizer, size).arrange(sizer.layout.positions) is not None

    def is_placed(size: int) -> bool:
        return fits(sizer, solution.placement if request.flags.pins_placement else Search(sizer, size).best(), size)

    goals = [is_whole] * (bool(sizer.gpus) and not request.flags.pins_placement)
    goals += [is_placed] * (solution.status is Status.DOES_NOT_FIT)
    sequences = sizer.settings.sequences
    for size in (*(largest_context_size(sizer, tokens, goal) for goal in goals), PLANNING_TOKENS * sequences):
        if LEAST_USEFUL_TOKENS * sequences <= size < solution.context_size:
            other = solve(request.with_flags(context_size=size), solution.checkpoint)
            if _is_better(other, solution):
                is_pinned = request.flags.context_size is not None
                words = ["--", "-c", str(size)] if is_pinned else ["--context", str(size // sequences)]
                yield _offer(solution, other, "Less context", "", words)
                return


def _smaller_cache(solution: Solution) -> Iterator[Alternative]:
    if not is_quantized(solution.sizer.settings.key_type):
        request = solution.request.with_flags(key_type="q8_0", value_type="q8_0")
        yield from _tried(solution, request, "A q8_0 cache", "a slight loss of accuracy", "-ctk q8_0 -ctv q8_0")


def _smaller_batch(solution: Solution) -> Iterator[Alternative]:
    if solution.cells.ubatch > SMALL_UBATCH:
        request = solution.request.with_flags(ubatch=SMALL_UBATCH)
        yield from _tried(solution, request, "A smaller batch", "prompts are read more slowly", f"-ub {SMALL_UBATCH}")


def _no_projector(solution: Solution) -> Iterator[Alternative]:
    if solution.sizer.projector and not solution.request.workload.media_count:
        request = solution.request.with_flags(uses_projector=False)
        yield from _tried(solution, request, "No projector", "text only", "--no-mmproj")


def _tried(solution: Solution, request: Request, change: str, price: str, flags: str) -> Iterator[Alternative]:
    try:
        other = solve(request, solution.checkpoint)
    except SettingsError:  # the engine would refuse that setting for this model
        return
    if _is_better(other, solution):
        yield _offer(solution, other, change, price, ["--", *flags.split()])


def _smaller_quant(solution: Solution) -> Iterator[Alternative]:
    request, bits = solution.request, nominal_bits(solution.checkpoint.variant or "")
    smaller = [quant for quant in quant_choices(request) if nominal_bits(quant) < bits]
    solved = functools.cache(lambda quant: solve(request, request.checkpoint(quant)))
    try:
        better = first_that(lambda other: _is_better(other, solution), solved, smaller)
        whole = first_that(lambda other: other.is_all_on_gpu, solved, smaller) if solution.sizer.gpus else None
    except UnknownError:  # no other quant can be predicted from this file
        return
    for other in filter(None, [better] if better is whole else [better, whole]):
        quant = other.checkpoint.variant or ""
        loss = "a large" if nominal_bits(quant) < 3 else "a clear" if nominal_bits(quant) < 4 else "a small"
        change = f"A smaller quant, {quant} ({format_bytes(other.checkpoint.bytes)})"
        yield _offer(solution, other, change, f"{loss} loss of quality", [])


def _is_better(other: Solution, solution: Solution) -> bool:
    if other.status is not Status.FITS:
        return False
    gains = other.is_all_on_gpu or other.gpu_percent >= solution.gpu_percent + WORTHWHILE_PERCENT
    return gains or solution.status is Status.DOES_NOT_FIT


def _offer(solution: Solution, other: Solution, change: str, price: str, words: list[str]) -> Alternative:
    speed = other.speed.decode_tps
    pace = f", at about {format_speed(speed)} tokens/s" if speed else ""
    outcome = f"runs {placement_phrase(other)}, for {other.cells.sequence_tokens:,} tokens{pace}"
    # Left open, the quant might be chosen anew.
    names_quant = other.checkpoint is not solution.checkpoint or is_quant_open(solution.request)
    arguments = ["--quant", other.checkpoint.variant or ""] * names_quant + words
    return Alternative(change=change, cost="; ".join(filter(None, (outcome, price))), arguments=tuple(arguments))
