"""What a plan leaves out or has to assume."""

from collections.abc import Iterator, Sequence

from modelsizer.plugin import Backend, Basis, CacheKind, Part, TokenCache, format_bytes
from modelsizer_vllm.flags import Unmodelled
from modelsizer_vllm.layouts import CARDS_PER_NODE
from modelsizer_vllm.planner import Planner
from modelsizer_vllm.startup import StartUp
from modelsizer_vllm.versions import NEWEST, OLDEST, version_text
from modelsizer_vllm.wording import counted

# A part of a flag's name, and the feature that it belongs to. Each changes memory in a way that is not counted.
_FEATURES = {
    "lora": "LoRA",
    "spec_": "Speculative decoding",
    "speculative": "Speculative decoding",
    "context_parallel": "Context parallelism",
    "dcp": "Context parallelism",
    "pcp": "Context parallelism",
    "eplb": "Expert load balancing",
    "hf_overrides": "A change to the config",
    "rope_scaling": "A change to the config",
    "disable_sliding_window": "A change to the config",
    "blocks_override": "A fixed number of blocks",
    "kv_transfer": "Cache transfer",
    "kv_offloading": "Cache offloading",
    "compilation_config": "A change to compilation",
    "mm_processor_kwargs": "A change to the media's size",
    "limit_mm": "A change to the media's size",
    "quantization_config": "Quantization by layer",
}
_BEFORE_BFLOAT16 = ("Volta", "Turing")


def basis(start: StartUp, others: Sequence[Unmodelled]) -> Basis:
    """Exact means that vLLM's rules were read for this case. The overheads are always estimates."""
    is_unconfirmed = any(_unconfirmed(start)) or any(map(_feature, others)) or start.deployment.joined_replicas > 1
    return Basis.ESTIMATED if is_unconfirmed else start.deployment.architecture.basis


def warnings(planner: Planner, start: StartUp, others: Sequence[Unmodelled]) -> Iterator[str]:
    yield from _about_flags(planner, others)
    yield from _unconfirmed(start)
    yield from _about_the_model(planner, start)
    yield from _about_the_cards(planner, start)


def _feature(flag: Unmodelled) -> str | None:
    if flag.name == "config":
        return "A file of settings"
    return next(
        (feature for part, feature in _FEATURES.items() if part in flag.name and not flag.name.startswith("no_")), None
    )


def _about_flags(planner: Planner, others: Sequence[Unmodelled]) -> Iterator[str]:
    options: dict[str | None, list[str]] = {}
    for flag in others:
        if flag.name == "model":
            yield "MODEL names the model, so --model is left out."
        else:
            options.setdefault(_feature(flag), []).append(flag.words[0].partition("=")[0])
    for feature, names in options.items():
        if feature:
            yield f"{feature} ({', '.join(names)}) is not modelled, so the server may need more memory than shown."
        else:
            yield f"Not modelled, and passed on as given: {', '.join(names)}."
    if (replicas := planner.deployment.replicas) > 1:
        yield (
            f"Data parallelism (--data-parallel-size) is not modelled beyond the weights. The figures are those of "
            f"one of {replicas} replicas, which share any routed experts and copy the rest."
        )
    if planner.workload.context_tokens not in (None, planner.pinned_tokens):
        yield f"--max-model-len sets the context, so the {planner.workload.context_tokens:,} asked for is not used."


def _unconfirmed(start: StartUp) -> Iterator[str]:
    deployment = start.deployment
    version = deployment.rules.version
    if not OLDEST[:2] <= version[:2] <= NEWEST[:2]:
        nearest = version_text(min(max(version, OLDEST), NEWEST))
        yield f"The rules of vLLM {version_text(version)} are not known, so those of {nearest} are used."
    kinds = {cache.kind for cache in deployment.model.caches or () if isinstance(cache, TokenCache)}
    if CacheKind.INDEXER in kinds or deployment.compresses_history:
        yield "The workspaces of sparse attention are not counted, and its paging is approximate."
    for gap in deployment.architecture.gaps:
        if gap.part not in deployment.skipped_parts:
            yield f"The {gap.part} part's stored weights are counted, but not its activations. {gap.reason}"
    if CacheKind.CROSS in kinds:
        yield "vLLM serves few encoder-decoder models. Check that this is one of them."
    if deployment.first_card.backend is Backend.SYCL:
        yield "The overheads are those of NVIDIA and AMD cards, and are not confirmed on Intel's."


def _about_the_model(planner: Planner, start: StartUp) -> Iterator[str]:
    deployment, served = start.deployment, start.deployment.served
    limit = deployment.geometry.max_context
    if limit and start.context_tokens > limit and not start.broken_limit:
        yield f"The context is beyond the model's limit of {limit:,}, so it rests on RoPE scaling."
    if start.requests_at(start.context_tokens) < planner.sequences <= start.requests_sharing_a_batch:
        yield (
            "The verdict follows vLLM's log, which adds a whole batch to each request's windows. Requests share "
            f"that batch, so about {start.requests_sharing_a_batch:,} may really run at once."
        )
    if deployment.layouts.splits_scales(start.placement.layout):
        yield "This tensor parallel size cuts through blocks of quantized weights, which most kernels refuse."
    if served.quant in ("nf4", "fp4") and not deployment.rules.loads_bitsandbytes:
        yield "From 0.30, vLLM has no bitsandbytes loader of its own."
    if planner.media_tokens and Part.VISION in deployment.skipped_parts:
        yield "The flags switch off the vision tower, so requests with images would be refused."
    yield from served.checkpoint.warnings


def _about_the_cards(planner: Planner, start: StartUp) -> Iterator[str]:
    cards, layout = start.placement.devices, start.placement.layout
    if idle := planner.cards - layout.ranks:
        order = " List the largest first in CUDA_VISIBLE_DEVICES." * planner.has_mixed_cards
        yield f"This layout leaves {counted(idle, 'GPU')} idle.{order}"
    if tensor := _enough_without_a_pipeline(planner, start):
        yield (
            f"It also fits on {counted(tensor, 'GPU')} with no pipeline. For replicas instead of stages, add "
            f"-- --tensor-parallel-size {tensor} --data-parallel-size {planner.cards // tensor}"
        )
    if len({card.total_bytes for card in cards}) > 1:
        yield "The cards differ. vLLM gives each an equal share, so the smallest sets the cache for all."
    if layout.ranks > CARDS_PER_NODE:
        yield f"The GPUs are taken to be in nodes of {CARDS_PER_NODE}, which must be joined in one cluster first."
    if start.budget.crowds_graphs and not start.budget.lacks_free_memory and planner.flags.gpu_memory_utilization:
        yield "This release captures CUDA graphs outside its budget, where this utilization leaves too little room."
    if any(card.generation in _BEFORE_BFLOAT16 for card in cards):
        yield "Cards older than Ampere lack bfloat16 and many of vLLM's kernels, so some quants will not run."
    for rank in start.ranks if planner.flags.gpu_memory_utilization else ():
        unused_bytes = max(0, rank.untouched_bytes - rank.overhead.before_start)
        if unused_bytes < start.budget.reserve_bytes(rank.device):
            yield f"--gpu-memory-utilization overrules the reserve, and leaves {format_bytes(unused_bytes)} free."
            break


def _enough_without_a_pipeline(planner: Planner, start: StartUp) -> int | None:
    """The largest tensor parallel size that two or more replicas could have, where the planner chose a pipeline."""
    flags = planner.flags
    if (
        start.placement.layout.pipeline == 1
        or flags.pipeline_parallel_size
        or flags.data_parallel_size
        or planner.has_mixed_cards
    ):
        return None
    for placement in planner.placements(planner.hardware.devices, planner.cards):
        layout, other = placement.layout, StartUp(placement, start.context_tokens)
        is_replica = layout.pipeline == 1 and layout.ranks < planner.cards and planner.cards % layout.ranks == 0
        if is_replica and other.fits(planner.sequences) and not other.is_marginal(planner.sequences):
            return layout.tensor
    return None
