"""Liquid's LFM2-VL: a small image is taken whole, and a large one in tiles with a thumbnail."""

import math

from modelsizer.plugin import Config, Media, Module, Part, Processor, VisualTokens, blocks, family
from modelsizer_multimodal.limits import one_frame
from modelsizer_multimodal.settings import general_settings, tile_limit
from modelsizer_multimodal.tiles import full_canvases, nearest_grid
from modelsizer_multimodal.towers import SIGLIP2, borrowed_config, borrowed_tower

_PROCESSOR_DEFAULTS = {
    "downsample_factor": 2,
    "encoder_patch_size": 16,
    "min_image_tokens": 64,
    "max_image_tokens": 256,
    "max_pixels_tolerance": 2.0,
    "tile_size": 512,
    "min_tiles": 2,
    "do_image_splitting": True,
    "use_thumbnail": True,
}


@family(
    tie_word_embeddings=True,
    downsample_factor=2,
    projector_hidden_size=2560,
    projector_bias=True,
    projector_use_layernorm=True,
)
def _lfm2_vl(config: Config, model: Module) -> None:
    text = blocks.text_config(config.with_overrides(tie_word_embeddings="tie_embedding"), "lfm2")
    text_width = model.include(text, body="model.language_model")
    if width := borrowed_tower(model / "model.vision_tower", borrowed_config(config, SIGLIP2)):
        folded = width * config.size("downsample_factor") ** 2
        at = (model / "model.multi_modal_projector").within(width=folded, part=Part.VISION)
        if config.flag("projector_use_layernorm"):
            at.norm("layer_norm", bias=True)
        hidden = config.size("projector_hidden_size")
        blocks.projector(at, folded, hidden, text_width, bias=config.flag("projector_bias"))


def _tokens(config: Config, processor: Processor, media: Media) -> VisualTokens:
    """A marker stands before each tile and the thumbnail, and one on each side of the image."""
    media = one_frame(media)
    settings = blocks.processor_settings(processor, media).with_defaults(**_PROCESSOR_DEFAULTS)
    patch, factor, tile = (settings.size(key) for key in ("encoder_patch_size", "downsample_factor", "tile_size"))
    cell, most_cells = patch * factor, settings.depth("max_image_tokens")
    counts = range(settings.size("min_tiles"), tile_limit(settings, "max_tiles", 10) + 1)
    is_marked = general_settings(processor).flag("use_image_special_tokens", default=True)

    def rule(height: int, width: int) -> blocks.TokenCount:
        whole = _cells(height, width, cell, settings.size("min_image_tokens"), most_cells)
        pixels = math.prod(max(patch, round(length / cell) * cell) for length in (height, width))
        is_large = pixels > most_cells * cell**2 * settings.number("max_pixels_tolerance")
        is_split = is_large and settings.flag("do_image_splitting")
        tiles = math.prod(nearest_grid(height, width, tile, counts)) if is_split else 1
        if tiles == 1:
            return blocks.TokenCount(whole, 2 * is_marked)
        thumbnails, per_tile = settings.flag("use_thumbnail"), math.ceil(tile // patch / factor) ** 2
        return blocks.TokenCount(tiles * per_tile + thumbnails * whole, (2 + tiles + thumbnails) * is_marked)

    # Shapes whose thumbnail is full, so large that they are split.
    shapes = [(rows, most_cells // rows) for rows in range(math.isqrt(most_cells), 0, -1)]
    large = [(4 * cell * rows, 4 * cell * columns) for rows, columns in shapes]
    return blocks.media_cost(processor, media, rule, [*full_canvases(counts.stop - 1, tile), *large])


def _cells(height: int, width: int, cell_pixels: int, least: int, most: int) -> int:
    """As Qwen resizes, but no side falls below a cell and no shape is refused."""
    cells = math.prod(max(1, round(length / cell_pixels)) for length in (height, width))
    if cells > most:
        shrink = math.sqrt(height * width / (most * cell_pixels**2))
        return math.prod(max(1, math.floor(length / shrink / cell_pixels)) for length in (height, width))
    if cells < least:
        growth = math.sqrt(least * cell_pixels**2 / (height * width))
        return math.prod(math.ceil(length * growth / cell_pixels) for length in (height, width))
    return cells


lfm2_vl = _lfm2_vl.with_visual_tokens(_tokens)
