"""For processors that take no video, have no pixel limit, or heed no size."""

from modelsizer.plugin import Media, Processor, SettingsError, VisualTokens, blocks


def refuse_video(media: Media) -> None:
    if media.frames > 1:
        raise SettingsError("The model's processor takes no video. Count the frames as images, with --images.")


def refuse_max_pixels(media: Media) -> None:
    if media.max_pixels:
        raise SettingsError("The model's processor has no pixel limit to replace. Give a smaller --image-size instead.")


def constant_cost(processor: Processor, media: Media, tokens: blocks.TokenCount, side_pixels: int) -> VisualTokens:
    """Where every size is brought to one square."""
    refuse_max_pixels(media)
    return blocks.media_cost(processor, media, lambda height, width: tokens, [(side_pixels, side_pixels)])
