"""Llama 3.2 Vision, whose image features take no positions: some layers read them by cross-attention."""

import math

from modelsizer.plugin import (
    CacheKind,
    Config,
    Heads,
    Media,
    Module,
    Processor,
    Role,
    TokenCache,
    VisualTokens,
    blocks,
    family,
)
from modelsizer_multimodal.limits import one_frame
from modelsizer_multimodal.llama4 import meta_layer
from modelsizer_multimodal.settings import pairs, side, tile_limit
from modelsizer_multimodal.text import untied
from modelsizer_multimodal.tiles import full_canvases, least_scaled_grid
from modelsizer_multimodal.towers import patch_convolution, patch_count

_EXTRA_INPUT_TOKENS = 8  # embedded, as the image's marker is, but never predicted


@family(
    text_config={
        "vocab_size": 128256,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 40,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "cross_attention_layers": (3, 8, 13, 18, 23, 28, 33, 38),
    },
    vision_config={
        "hidden_size": 1280,
        "intermediate_size": 5120,
        "num_hidden_layers": 32,
        "num_global_layers": 8,
        "num_attention_heads": 16,
        "image_size": 448,
        "patch_size": 14,
        "max_num_tiles": 4,
        "supported_aspect_ratios": ((1, 1), (1, 2), (1, 3), (1, 4), (2, 1), (2, 2), (3, 1), (4, 1)),
        "vision_output_dim": 7680,
    },
)
def _mllama(config: Config, model: Module) -> None:
    text = untied(model, blocks.text_config(config, "mllama_text_model"))
    _text_model(model / "language_model", text)
    vision = config.child("vision_config").with_aliases(num_attention_heads="attention_heads")
    seeing = blocks.vision_tower(model, vision)
    _tower(seeing / "vision_model", vision)
    seeing.linear("multi_modal_projector", text.size("hidden_size"), vision.size("vision_output_dim"), bias=True)


def _text_model(model: Module, text: Config) -> None:
    heads, crossing = Heads.from_config(text.with_values(head_dim=None)), text.counts("cross_attention_layers")
    model = blocks.text_geometry(model, text)
    embedded = text.size("vocab_size") + _EXTRA_INPUT_TOKENS
    model.tensor("model.embed_tokens.weight", embedded, model.width, role=Role.EMBEDDING)
    model.norm("model.norm")
    if blocks.saved_task(model, text, "ForConditionalGeneration", "ForCausalLM", "Model") != "Model":
        blocks.language_head(model, text)
    for layer in model.layers("model.layers", text.depth("num_hidden_layers")):
        layer.norm("input_layernorm", "post_attention_layernorm")
        blocks.mlp(layer / "mlp", text.size("intermediate_size"))
        if layer.index not in crossing:
            blocks.attention(layer / "self_attn", heads)
            continue
        blocks.attention(layer / "cross_attn", heads, head_norms=True, span=None)
        layer.keep(
            TokenCache(layer=layer.index, kind=CacheKind.CROSS, heads=heads.kv, key_dim=heads.dim, value_dim=heads.dim)
        )
        layer.tensor("cross_attn_attn_gate", 1)
        layer.tensor("cross_attn_mlp_gate", 1)


def _tower(tower: Module, vision: Config) -> None:
    patch_convolution(tower, "patch_embedding", vision, bias=False)
    tower.tensor("class_embedding", tower.width)
    _positions(tower, vision)
    tower.norm("layernorm_pre", "layernorm_post", bias=True)
    for layer in tower.layers("transformer.layers", vision.depth("num_hidden_layers")):
        meta_layer(layer, vision, bias=False)
    for layer in tower.layers("global_transformer.layers", vision.depth("num_global_layers", least=0)):
        meta_layer(layer, vision, bias=False)
        layer.tensor("gate_attn", 1)
        layer.tensor("gate_ffn", 1)


def _positions(tower: Module, vision: Config) -> None:
    """Tables with a row for each arrangement of tiles, and one for padding."""
    arrangements, positions = len(pairs(vision, "supported_aspect_ratios")) + 1, patch_count(vision) + 1
    tiles_width = vision.size("max_num_tiles") * tower.width
    tables = {
        "gated_positional_embedding.embedding": (positions, tower.width),
        "gated_positional_embedding.tile_embedding.weight": (arrangements, positions * tiles_width),
        "pre_tile_positional_embedding.embedding.weight": (arrangements, tiles_width),
        "post_tile_positional_embedding.embedding.weight": (arrangements, tiles_width),
    }
    for name, shape in tables.items():
        tower.tensor(name, *shape, role=Role.POSITION_EMBEDDING)
    for name in ("gated", "pre_tile", "post_tile"):
        tower.tensor(f"{name}_positional_embedding.gate", 1)


def _tokens(config: Config, processor: Processor, media: Media) -> VisualTokens:
    """Counts the tiles that the image fills. transformers pads every image to the most, and masks the rest."""
    media = one_frame(media)
    vision = config.child("vision_config")
    settings = blocks.processor_settings(
        processor, media, size=vision.size("image_size"), max_image_tiles=vision.size("max_num_tiles")
    )
    tile, most_tiles = side(settings, "size", 224), tile_limit(settings, "max_image_tiles", 4)

    def rule(height: int, width: int) -> blocks.TokenCount:
        tiles = math.prod(least_scaled_grid(height, width, tile, most_tiles))
        return blocks.TokenCount(0, 1, cross=tiles * (patch_count(vision) + 1))

    return blocks.media_cost(processor, media, rule, full_canvases(most_tiles, tile))


mllama = _mllama.with_visual_tokens(_tokens)
