"""A solution in words: the reason for its verdict, and its settings."""

import shlex
from collections.abc import Iterator

from modelsizer.plugin import RunType, Status, format_bytes
from modelsizer_llamacpp.companions import PROJECTOR_PLACEHOLDER
from modelsizer_llamacpp.launch import download_line, predicted_file
from modelsizer_llamacpp.memory import overflows
from modelsizer_llamacpp.solution import Solution


def reason(solution: Solution) -> str:
    if solution.status is Status.FITS:
        return f"It runs {placement_phrase(solution)}."
    if solution.status is Status.UNKNOWN:
        pool = next(pool for pool in solution.pools if pool.used_bytes and pool.capacity_bytes is None)
        option = "--ram" if pool.name == "host" else "--vram"
        return f"{pool.device} does not tell its free memory. Give it with {option}."
    shortfalls = [
        f"{format_bytes(-(pool.spare_bytes or 0))} more {'RAM' if pool.name == 'host' else f'on {pool.name}'}"
        for pool in filter(overflows, solution.pools)
    ]
    return f"To run {placement_phrase(solution)}, it needs {' and '.join(shortfalls)}."


def placement_phrase(solution: Solution) -> str:
    placement, layout = solution.placement, solution.sizer.layout
    cards = sum(map(bool, placement.gpu_layers))
    gpu = "the GPU" if cards == 1 else f"{cards} GPUs"
    experts = f"the experts of {placement.cpu_moe_layers} of {len(layout.layers)} layers in RAM"
    if layout.overridden:
        experts = "the tensors that -ot names in RAM"
    if solution.run_type is RunType.PARTIAL_OFFLOAD:
        layers = f"with {placement.total_gpu_layers} of {layout.positions} layers on {gpu}"
        return f"{layers} and {experts if placement.cpu_moe_layers or layout.overridden else 'the rest in RAM'}"
    return {
        RunType.GPU: f"wholly on {gpu}",
        RunType.KV_OFFLOAD: f"on {gpu} with the cache in RAM",
        RunType.EXPERT_OFFLOAD: f"on {gpu} with {experts}",
        RunType.CPU: "on the CPU",
    }[solution.run_type]


def details(solution: Solution) -> Iterator[tuple[str, str]]:
    sizer, settings, placement = solution.sizer, solution.sizer.settings, solution.placement
    if not solution.checkpoint.files:
        yield "File", f"predicted: get {predicted_file(solution)} from a GGUF repository, or convert the model"
    if download := download_line(solution):
        yield "File", f"get this revision first: {shlex.join(download)}"
    types = (
        settings.key_type if settings.key_type == settings.value_type else f"{settings.key_type}/{settings.value_type}"
    )
    sharing = f"shared by {settings.slots} slots" if settings.unified else f"for each of {settings.slots} slots"
    yield "Cache", f"{types}, {sharing}" if settings.slots > 1 else types
    if len(sizer.gpus) > 1 and placement.total_gpu_layers:
        counts = zip(placement.gpu_layers, sizer.gpu_names, strict=True)
        yield "Layers", ", ".join(f"{count} on {name}" for count, name in counts)
    if projector := sizer.projector:
        where = sizer.gpu_names[0] if projector.on_gpu and placement.uses_gpus else "host"
        sizes = f"{format_bytes(projector.weight_bytes)} and about {format_bytes(projector.compute_bytes)} of buffers"
        to_get = f"; get {PROJECTOR_PLACEHOLDER} with the model" if projector.path == PROJECTOR_PLACEHOLDER else ""
        yield "Projector", f"{sizes}, counted in {where}{to_get}"
    if sizer.draft:
        yield "Draft", f"{sizer.draft.layout.positions} layers, counted below with their cache and buffers"


def unknown_reason(solution: Solution) -> str | None:
    """Flags that move memory in ways that are not modelled, so that no verdict can be trusted."""
    flags, layout = solution.request.flags, solution.sizer.layout
    if buffers := [buffer for _, buffer in flags.overrides if buffer != "CPU"]:
        return f"-ot sends tensors to {buffers[0]}, and only CPU is modelled. The figures leave that rule out."
    if flags.split_mode in ("row", "tensor") and len(solution.sizer.gpus) > 1:
        return f"--split-mode {flags.split_mode} is not modelled. The figures are those of a split by layer."
    if "--rpc" in flags.unmodelled:
        return "The memory of --rpc servers is not known. The figures leave them out."
    if layout.is_output_overridden:
        return "-ot names the output, and only tensors of layers are modelled. The figures leave that out."
    return None
