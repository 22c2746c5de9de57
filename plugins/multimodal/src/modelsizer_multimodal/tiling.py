"""InternVL's way to tile an image, which Aya Vision took over."""

import math

from modelsizer.plugin import Config, Media, Processor, VisualTokens, blocks
from modelsizer_multimodal.settings import tile_limit
from modelsizer_multimodal.tiles import full_canvases, nearest_grid


def tiled_cost(
    processor: Processor, media: Media, settings: Config, *, tile_pixels: int, tile_tokens: int, wrapper: int | None
) -> VisualTokens:
    """The grid nearest in shape and, if that has several tiles, a thumbnail."""
    counts = range(settings.size("min_patches", 1), tile_limit(settings, "max_patches", 12) + 1)

    def rule(height: int, width: int) -> blocks.TokenCount:
        tiles = math.prod(nearest_grid(height, width, tile_pixels, counts))
        return blocks.TokenCount((tiles + (tiles > 1)) * tile_tokens, wrapper)

    return blocks.media_cost(processor, media, rule, full_canvases(counts.stop - 1, tile_pixels))
