"""Gemma 4, with towers or, in the unified model, with bare embedders. Either may lack vision or audio."""

import math

from modelsizer.plugin import (
    Config,
    Heads,
    Media,
    Module,
    Part,
    Processor,
    Role,
    Tower,
    UnknownError,
    VisualTokens,
    blocks,
    family,
)
from modelsizer_multimodal.conformer import gemma4_audio
from modelsizer_multimodal.text import fixed_text_config

_BODY = "model.language_model"
_PATCHES = {"patch_size": 16, "pooling_kernel_size": 3}
_TOKEN_BUDGETS = (70, 140, 280, 560, 1120)


@family(
    tie_word_embeddings=True,
    vision_config={
        **_PATCHES,
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": 16,
        "num_attention_heads": 12,
        "num_key_value_heads": 12,
        "head_dim": 64,
        "position_embedding_size": 10240,
    },
    audio_config={
        "hidden_size": 1024,
        "num_hidden_layers": 12,
        "num_attention_heads": 8,
        "subsampling_conv_channels": (128, 32),
        "conv_kernel_size": 5,
        "output_proj_dims": 1536,
    },
)
def _gemma4(config: Config, model: Module) -> None:
    text_width = model.include(fixed_text_config(config, "gemma4_text"), body=_BODY)
    if "vision_config" in config:
        vision = config.child("vision_config")
        seeing = blocks.vision_tower(model / "model", vision)
        _vision_tower(seeing / "vision_tower", vision)
        seeing.linear("embed_vision.embedding_projection", text_width, seeing.width)
    if "audio_config" in config:
        audio = config.child("audio_config")
        hearing = (model / "model").within(width=audio.size("hidden_size"), part=Part.OTHER)
        gemma4_audio(hearing / "audio_tower", audio)
        hearing.linear("embed_audio.embedding_projection", text_width, audio.size("output_proj_dims"))


@family(
    tie_word_embeddings=True,
    vision_config={**_PATCHES, "mm_embed_dim": 3840, "mm_posemb_size": 1120, "output_proj_dims": 3840},
)
def _gemma4_unified(config: Config, model: Module) -> None:
    text_width = model.include(fixed_text_config(config, "gemma4_unified_text"), body=_BODY)
    if "vision_config" in config:
        vision = config.child("vision_config")
        width, cell = vision.size("mm_embed_dim"), vision.size("patch_size") * vision.size("pooling_kernel_size")
        model.geometry(vision=Tower(hidden_size=width, patch_size=cell))
        seeing = (model / "model").within(width=width, part=Part.VISION)
        _patch_embedder(seeing / "vision_embedder", 3 * cell**2, vision.size("mm_posemb_size"))
        seeing.linear("embed_vision.embedding_projection", text_width, vision.size("output_proj_dims"))
    if "audio_config" in config:
        audio = config.child("audio_config").with_overrides(audio_embed_dim="output_proj_dims")
        hearing = (model / "model").within(part=Part.OTHER)
        hearing.linear("embed_audio.embedding_projection", text_width, audio.size("audio_embed_dim", 640))


def _vision_tower(tower: Module, vision: Config) -> None:
    """Engines run it whole on every rank, so its layers have no role that splits them."""
    heads, width, mlp_width = Heads.from_config(vision), tower.width, vision.size("intermediate_size")
    tower.linear("patch_embedder.input_proj", width, 3 * vision.size("patch_size") ** 2)
    positions = vision.size("position_embedding_size")
    tower.tensor("patch_embedder.position_embedding_table", 2, positions, width, role=Role.POSITION_EMBEDDING)
    shapes = {
        "self_attn.q_proj": (heads.query_width, width),
        "self_attn.k_proj": (heads.key_width, width),
        "self_attn.v_proj": (heads.key_width, width),
        "self_attn.o_proj": (width, heads.query_width),
        "mlp.gate_proj": (mlp_width, width),
        "mlp.up_proj": (mlp_width, width),
        "mlp.down_proj": (width, mlp_width),
    }
    for layer in tower.layers("encoder.layers", vision.depth("num_hidden_layers")):
        layer.norm("input_layernorm", "post_attention_layernorm")
        layer.norm("pre_feedforward_layernorm", "post_feedforward_layernorm")
        layer.norm("self_attn.q_norm", "self_attn.k_norm", width=heads.dim)
        for name, shape in shapes.items():
            layer.linear(f"{name}.linear", *shape)


def _patch_embedder(at: Module, patch_values: int, positions: int) -> None:
    at.norm("patch_ln1", width=patch_values, bias=True)
    at.linear("patch_dense", at.width, patch_values, bias=True)
    at.norm("patch_ln2", "pos_norm", bias=True)
    at.tensor("pos_embedding", positions, 2, at.width, role=Role.POSITION_EMBEDDING)


def _tokens(config: Config, processor: Processor, media: Media) -> VisualTokens:
    """Every image or frame is scaled, up too, to fill a budget of cells."""
    if "vision_config" not in config:
        raise UnknownError(f"{config.file} has no vision_config.")
    vision, is_video = config.child("vision_config"), media.frames > 1
    settings = blocks.processor_settings(processor, media, **{key: vision.size(key) for key in _PATCHES})
    settings = settings.with_defaults(**_PATCHES, max_soft_tokens=70 if is_video else 280)
    cell, budget = settings.size("patch_size") * settings.size("pooling_kernel_size"), settings.size("max_soft_tokens")
    if budget not in _TOKEN_BUDGETS:
        raise settings.error("max_soft_tokens", f"must be one of {', '.join(map(str, _TOKEN_BUDGETS))}")

    def rule(height: int, width: int) -> blocks.TokenCount:
        scale = math.sqrt(budget * cell**2 / (height * width))
        cells = math.floor(scale * height / cell) * math.floor(scale * width / cell)
        # A side that comes to less than one cell gets one, and the other side is cut to the budget.
        cells = cells or min(max(height, width) // min(height, width), budget)
        return blocks.TokenCount(media.frames * cells, None if is_video else 2)

    return blocks.media_cost(processor, media, rule, [blocks.fullest_size(budget, cell)])


gemma4 = _gemma4.with_visual_tokens(_tokens)
gemma4_unified = _gemma4_unified.with_visual_tokens(_tokens)
