"""The llama-server line. It states every setting that was sized, so that the server changes none."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from modelsizer_llamacpp.companions import is_fetched_by_server, local_path
from modelsizer_llamacpp.memory import MIB
from modelsizer_llamacpp.settings import Settings
from modelsizer_llamacpp.solution import Solution

SERVER_PROMPT_CACHE_MIB = 8192


def launch_line(solution: Solution) -> tuple[str, ...]:
    words = (
        "llama-server",
        *_model(solution),
        *_projector(solution),
        "-c",
        solution.context_size,
        *_placement(solution),
        *_settings(solution.sizer.settings),
        *_prompt_cache(solution),
        "--fit",
        "off",
        *solution.request.flags.carried,
    )
    return tuple(map(str, words))


def predicted_file(solution: Solution) -> str:
    """A name for a GGUF that the source does not have."""
    origin, own = solution.request.model.origin, solution.request.own_checkpoint
    name = PurePath(origin.repo_id or (origin.name if own and origin.file else origin.folder or "")).name
    own_quant = re.escape(own.variant or "") if own else ""
    stem = re.sub(rf"(?i)([-_.]{own_quant})?(-\d{{5}}-of-\d{{5}})?[-_.]gguf$", "", name)
    stem = re.sub(r"[^\w.-]+", "-", stem).strip("-.") or "model"
    return f"{stem}-{solution.checkpoint.variant}.gguf"


def download_line(solution: Solution) -> tuple[str, ...]:
    """What fetches the files of a pinned revision, as `-hf` knows only the main branch. Else it is empty."""
    origin, checkpoint, projector = solution.request.model.origin, solution.checkpoint, solution.sizer.projector
    if not checkpoint.files or origin.folder or not (origin.repo_id and origin.asked_revision):
        return ()
    own_projector = [projector.path] if projector and projector.path == checkpoint.projector_file else []
    files = filter(None, (*checkpoint.files, *own_projector))
    return "hf", "download", origin.repo_id, *files, "--revision", origin.asked_revision, "--local-dir", "."


def _model(solution: Solution) -> tuple[str, ...]:
    model, checkpoint = solution.request.model, solution.checkpoint
    repo_id, variant = model.origin.repo_id, checkpoint.variant
    if not checkpoint.files:
        return "-m", predicted_file(solution)
    if repo_id is None or not is_fetched_by_server(model.origin):
        return "-m", local_path(model, checkpoint.files[0])
    # llama.cpp takes the first file with the tag in its name, which for F16 may be a BF16.
    tag = re.compile(rf"{re.escape(variant or '')}[.-]", re.IGNORECASE)
    rivals = [name for name in checkpoint.ignored_files if tag.search(name) and "mmproj" not in name.lower()]
    if variant and tag.search(checkpoint.files[0]) and not rivals and not model.origin.file:
        return "-hf", f"{repo_id}:{variant}"
    return "-hf", repo_id, "-hff", checkpoint.files[0]


def _projector(solution: Solution) -> Iterator[str]:
    projector = solution.sizer.projector
    if projector is None:
        if solution.checkpoint.projector_bytes:
            yield "--no-mmproj"
        return
    if projector.path:
        yield from ("--mmproj", projector.path)
    if projector.on_gpu and solution.request.hardware.devices and not solution.placement.uses_gpus:
        yield "--no-mmproj-offload"


def _placement(solution: Solution) -> Iterator[object]:
    placement, flags = solution.placement, solution.request.flags
    yield from ("-ngl", placement.total_gpu_layers)
    if solution.sizer.draft and (flags.devices is not None or not placement.uses_gpus):
        # A draft model does not follow --device.
        yield from ("-devd", ",".join(flags.devices or ()) if placement.uses_gpus else "none")
    if not placement.uses_gpus:
        if flags.devices is None:
            yield from ("-dev", "none")
        return
    if len(placement.gpu_layers) > 1 and any(split := placement.split or placement.gpu_layers):
        yield from ("-ts", ",".join(f"{share:f}".rstrip("0").rstrip(".") for share in split))
    if placement.cpu_moe_layers:
        yield from ("--n-cpu-moe", placement.cpu_moe_layers)
    if not placement.kv_on_gpu:
        yield "-nkvo"


def _settings(settings: Settings) -> Iterator[object]:
    yield from ("-np", settings.slots, *(["-kvu"] if settings.unified else []))
    yield from ("-fa", "on" if settings.flash_attention else "off")
    for flag, name in (("-b", "batch"), ("-ub", "ubatch"), ("-ctk", "key_type"), ("-ctv", "value_type")):
        if getattr(settings, name) != getattr(Settings(), name):
            yield from (flag, getattr(settings, name))
    if settings.swa_full:
        yield "--swa-full"


def _prompt_cache(solution: Solution) -> Iterator[object]:
    """The server keeps old prompts in RAM as it runs. Where its limit would overflow, give it what is spare."""
    spare_bytes = solution.pools[0].spare_bytes
    if solution.request.flags.prompt_cache_mib is None and spare_bytes is not None:
        spare_mib = max(0, spare_bytes) // (256 * MIB) * 256
        if spare_mib < SERVER_PROMPT_CACHE_MIB:
            yield from ("--cache-ram", spare_mib)
