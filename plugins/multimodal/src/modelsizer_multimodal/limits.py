"""For processors that take no video, or heed no size."""

import attrs

from modelsizer.plugin import Media, Processor, VisualTokens, blocks


def one_frame(media: Media) -> Media:
    """A video can only be given as so many images."""
    return attrs.evolve(media, frames=1)


def constant_cost(processor: Processor, media: Media, tokens: blocks.TokenCount, side_pixels: int) -> VisualTokens:
    """Where every size is brought to one square."""
    return blocks.media_cost(processor, media, lambda height, width: tokens, [(side_pixels, side_pixels)])
