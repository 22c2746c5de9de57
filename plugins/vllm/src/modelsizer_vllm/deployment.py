"""A model with the settings that it is served under, apart from the layout and the context."""

from functools import cached_property

import attrs

from modelsizer.plugin import (
    Architecture,
    Backend,
    Device,
    Geometry,
    Hardware,
    Model,
    Part,
    Role,
    StateCache,
    TokenCache,
    Workload,
)
from modelsizer_vllm.checkpoints import Served
from modelsizer_vllm.flags import Flags
from modelsizer_vllm.layouts import Layouts
from modelsizer_vllm.limits import Limit, context_limit
from modelsizer_vllm.loaded import Loaded
from modelsizer_vllm.versions import Rules

MIB, GIB = 1 << 20, 1 << 30
_GENERATING_CLASSES = ("ForCausalLM", "ForConditionalGeneration", "LMHeadModel", "ChatModel")
_POOLING_CLASSES = ("Model", "Classification", "ForMaskedLM")


@attrs.frozen(kw_only=True, eq=False)
class Deployment:
    model: Model
    architecture: Architecture
    served: Served
    workload: Workload
    hardware: Hardware
    rules: Rules
    flags: Flags
    """The user's, and what follows from the workload."""

    @property
    def geometry(self) -> Geometry:
        return self.architecture.geometry

    @property
    def float_bytes(self) -> int:
        return self.served.float_bytes

    @cached_property
    def loaded(self) -> Loaded:
        return {weight: size for weight, size in self.served.loaded.items() if weight.part not in self.skipped_parts}

    @cached_property
    def skipped_parts(self) -> set[Part]:
        """Towers for media that no request may hold."""
        if self.flags.language_model_only:
            return {Part.VISION, Part.OTHER}
        limits = self.flags.limit_mm_per_prompt or {}
        takes_video = self.model.processor.video is not None or any(
            key.startswith("video_token") for key in (self.model.config.values if self.model.config else ())
        )
        is_blind = limits.get("image") == 0 and limits.get("video", int(takes_video)) == 0
        return {part for part, is_off in ((Part.VISION, is_blind), (Part.OTHER, limits.get("audio") == 0)) if is_off}

    @cached_property
    def layers(self) -> int:
        numbered = (weight.layer for weight in self.architecture.weights if weight.part is Part.TEXT)
        return self.geometry.layers or 1 + max(filter(None, numbered), default=0)

    @cached_property
    def limit(self) -> Limit | None:
        return context_limit(self.model, self.rules, self.flags)

    @cached_property
    def usable_tokens(self) -> int | None:
        """The longest context that the model was made for and vLLM accepts."""
        return min(filter(None, (self.geometry.max_context, self.limit.tokens if self.limit else None)), default=None)

    @cached_property
    def layouts(self) -> Layouts:
        return Layouts(self.model, self.served, self.loaded, self.layers)

    @cached_property
    def has_states(self) -> bool:
        return any(isinstance(cache, StateCache) for cache in self.model.caches or ())

    @cached_property
    def compresses_history(self) -> bool:
        return any(isinstance(cache, TokenCache) and cache.tokens_per_entry > 1 for cache in self.model.caches or ())

    @cached_property
    def generates(self) -> bool:
        """False for a model that embeds or scores, and so has no sampler."""
        if any(weight.role is Role.HEAD for weight in self.loaded) and self.model.caches:
            return True
        saved_as = next(iter(self.model.config.texts("architectures")), "") if self.model.config else ""
        pools = saved_as.endswith(_POOLING_CLASSES) and not saved_as.endswith(_GENERATING_CLASSES)
        return bool(self.model.caches) and not (pools and self.geometry.vision is None)

    @property
    def replicas(self) -> int:
        return self.flags.data_parallel_size or 1

    @cached_property
    def joined_replicas(self) -> int:
        """Those that work as one. Replicas copy everything but routed experts, which are spread over them all."""
        return self.replicas if any(weight.role.is_routed_expert for weight in self.loaded) else 1

    @property
    def first_card(self) -> Device:
        return self.hardware.devices[0]

    @property
    def resizes_cache(self) -> bool:
        """Whether the cache is sized from what is really free after warm-up."""
        is_supported = self.rules.resizes_after_warm_up and self.first_card.backend in (Backend.CUDA, Backend.ROCM)
        return (
            is_supported and self.flags.enable_extensible_kv_cache is not False and not self.flags.kv_cache_memory_bytes
        )

    @property
    def caches_prefixes(self) -> bool:
        if self.flags.enable_prefix_caching is not None:
            return self.flags.enable_prefix_caching
        return self.rules.caches_hybrid_prefixes or not self.has_states

    def batch(self, context_tokens: int) -> tuple[int, int]:
        """The most tokens and sequences in one step."""
        tokens, sequences = self.default_batch
        tokens = max(tokens, self.flags.max_num_seqs or 0)
        if self.flags.enable_chunked_prefill is False or not self.model.caches:
            tokens = max(tokens, context_tokens)
        sequences = self.flags.max_num_seqs or sequences
        tokens = self.flags.max_num_batched_tokens or min(tokens, sequences * context_tokens)
        return tokens, min(sequences, tokens)

    @cached_property
    def default_batch(self) -> tuple[int, int]:
        total_bytes, name = self.first_card.total_bytes or 0, self.first_card.name.lower()
        if total_bytes < 70 * GIB or "a100" in name or "gb10" in name:
            return 2048, 256
        return self.rules.largest_cards_batch_tokens if total_bytes >= 160 * GIB else 8192, 1024
