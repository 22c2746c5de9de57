"""What vLLM allocates on each rank."""

import attrs

from modelsizer.plugin import Backend, Hardware, Model, Plan, SettingsError, Status, UnknownError, Workload, hookimpl
from modelsizer_vllm.answer import describe
from modelsizer_vllm.checkpoints import Quantize, quant_choices
from modelsizer_vllm.flags import parse_flags
from modelsizer_vllm.planner import Planner
from modelsizer_vllm.startup import MARGINAL_BYTES

_BACKENDS = (Backend.CUDA, Backend.ROCM, Backend.SYCL)
_TOO_OLD = ("Kepler", "Maxwell", "Pascal")


@hookimpl
def plan_memory(
    model: Model, workload: Workload, hardware: Hardware, flags: tuple[str, ...], quantize: Quantize
) -> Plan:
    pinned, others = parse_flags(flags)
    _check_cards(hardware)
    planner = Planner(model=model, workload=workload, hardware=hardware, flags=pinned, quantize=quantize)
    if not workload.any_quant or workload.quant:
        return describe(planner, planner.start(), others)
    choices = quant_choices(model, pinned, quantize)
    planner, reason = _recommended(planner, choices)
    plan = describe(planner, planner.start(), others)
    return attrs.evolve(plan, quant_choices=choices, quant_reason=reason if plan.status is Status.FITS else None)


def _check_cards(hardware: Hardware) -> None:
    if not hardware.devices:
        raise UnknownError("There is no GPU, and vLLM's CPU backend is not modelled. Name a card with --gpu or --vram.")
    for card in hardware.devices:
        if card.backend not in _BACKENDS:
            raise UnknownError(
                f"vLLM is not modelled on {card.backend}, which {card.name} uses. Try --engine llama.cpp."
            )
        if card.generation in _TOO_OLD:
            raise SettingsError(
                f"vLLM has no kernels for {card.generation} cards such as {card.name}. Try --engine llama.cpp."
            )
        if not card.total_bytes:
            raise UnknownError(f"The memory of {card.name} is not known. Give it with --vram.")
    if len({card.backend for card in hardware.devices}) > 1:
        raise SettingsError("One vLLM server cannot span cards of different vendors. Name one vendor's cards.")


def _recommended(planner: Planner, choices: tuple[str, ...]) -> tuple[Planner, str]:
    """The first of the choices that fits with room to spare, or else at all; failing that, the last."""
    planners = [attrs.evolve(planner, workload=attrs.evolve(planner.workload, quant=quant)) for quant in choices]
    for spare_bytes in (MARGINAL_BYTES, 0):
        for other in planners:
            if other.start().spare_bytes(other.sequences) >= spare_bytes:
                is_own = other is planners[0]
                return other, "The model's own format fits" if is_own else "The most precise format that fits"
    return planners[-1], ""
