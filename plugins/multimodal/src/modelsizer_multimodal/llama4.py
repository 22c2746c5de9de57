"""Llama 4."""

import math

from modelsizer.plugin import Config, Media, Module, Processor, Role, VisualTokens, blocks, family
from modelsizer_multimodal.limits import one_frame
from modelsizer_multimodal.settings import general_settings, side, tile_limit
from modelsizer_multimodal.text import fixed_text_config
from modelsizer_multimodal.tiles import full_canvases, least_scaled_grid
from modelsizer_multimodal.towers import patch_count, plain_mlp


@family(
    vision_config={
        "hidden_size": 768,
        "intermediate_size": 5632,
        "num_hidden_layers": 34,
        "num_attention_heads": 16,
        "num_channels": 3,
        "image_size": 448,
        "patch_size": 14,
        "pixel_shuffle_ratio": 0.5,
        "projector_input_dim": 4096,
        "projector_output_dim": 4096,
        "vision_output_dim": 7680,
    }
)
def _llama4(config: Config, model: Module) -> None:
    text = fixed_text_config(config.with_values(tie_word_embeddings=None), "llama4_text")  # the text model decides
    text_width = (model / "language_model").include(text)
    vision = config.child("vision_config")
    seeing = blocks.vision_tower(model, vision)
    _tower(seeing / "vision_model", vision)
    adapter, outputs = seeing / "vision_model.vision_adapter.mlp", vision.size("projector_output_dim")
    adapter.linear("fc1", vision.size("projector_input_dim"), vision.size("intermediate_size"), Role.UP)
    adapter.linear("fc2", outputs, outputs, Role.DOWN)
    seeing.linear("multi_modal_projector.linear_1", text_width, vision.size("vision_output_dim"))


def meta_layer(layer: Module, vision: Config, *, bias: bool) -> None:
    """A layer of Llama 4's tower or, with no `bias` in its attention, of Llama 3.2's."""
    layer.norm("input_layernorm", "post_attention_layernorm", bias=True)
    blocks.tower_attention(layer / "self_attn", ("q_proj", "k_proj", "v_proj", "o_proj"), bias=bias)
    plain_mlp(layer, vision)


def _tower(tower: Module, vision: Config) -> None:
    tower.linear("patch_embedding.linear", tower.width, vision.size("num_channels") * vision.size("patch_size") ** 2)
    tower.tensor("class_embedding", tower.width)
    tower.tensor("positional_embedding_vlm", patch_count(vision) + 1, tower.width, role=Role.POSITION_EMBEDDING)
    tower.norm("layernorm_pre", "layernorm_post", bias=True)
    for layer in tower.layers("model.layers", vision.depth("num_hidden_layers")):
        meta_layer(layer, vision, bias=True)


def _tokens(config: Config, processor: Processor, media: Media) -> VisualTokens:
    """A thumbnail, after the tiles if there are several, each of those with a separator."""
    media = one_frame(media)
    vision = config.child("vision_config")
    settings = blocks.processor_settings(processor, media, size=vision.size("image_size"))
    tile, most_tiles = side(settings, "size", 336), tile_limit(settings, "max_patches", 16)
    general = general_settings(processor).with_defaults(pixel_shuffle_ratio=vision.number("pixel_shuffle_ratio"))
    if not 0.01 <= (ratio := general.number("pixel_shuffle_ratio")) <= 1:
        raise general.error("pixel_shuffle_ratio", "must be from 0.01 to 1")
    per_tile = (tile // general.size("patch_size", vision.size("patch_size"))) ** 2 // round(1 / ratio**2)
    enlarge = settings.flag("resize_to_max_canvas")

    def rule(height: int, width: int) -> blocks.TokenCount:
        tiles = math.prod(least_scaled_grid(height, width, tile, most_tiles, enlarge=enlarge))
        tiles = tiles if tiles > 1 else 0
        return blocks.TokenCount((tiles + 1) * per_tile, tiles + 3)

    return blocks.media_cost(processor, media, rule, full_canvases(most_tiles, tile))


llama4 = _llama4.with_visual_tokens(_tokens)
