"""Visual tokens: one for each cell of merged patches, in each group of frames."""

import math

import attrs

from modelsizer.plugin import Config, Media, Processor, SettingsError, VisualTokens, blocks
from modelsizer_qwen_vl.tower import vision_config

_MARKERS = 2  # <|vision_start|> and <|vision_end|>


def qwen2(config: Config, processor: Processor, media: Media) -> VisualTokens:
    """The pixel range holds for an image, and for each frame of a video."""
    settings = _settings(config, processor, media, shortest_edge=3136, longest_edge=12845056)
    if media.frames == 1:
        return _image(settings, processor, media)
    pixels = _pixel_range(_with_pixel_keys(settings), media, shortest_edge=128 * 28**2, longest_edge=768 * 28**2)
    group = settings.size("temporal_patch_size", 2)
    if settings.flag("cap_pixels_per_frame"):
        video_pixels = int(settings.size("max_video_tokens", 128000) * pixels.cell_pixels**2 * 0.9)
        pixels = attrs.evolve(pixels, max_pixels=_capped(pixels, video_pixels * group // media.frames))
    return _cost(processor, media, pixels, groups=math.ceil(media.frames / group), wrapper=_MARKERS)


def qwen3(config: Config, processor: Processor, media: Media) -> VisualTokens:
    """A video has one pixel range for all its frames, and a timestamp in text before each group."""
    if media.frames == 1:
        return _image(_settings(config, processor, media, shortest_edge=65536, longest_edge=16777216), processor, media)
    settings = _settings(config, processor, media, shortest_edge=4096, longest_edge=25165824)
    settings, group = settings.with_defaults(patch_size=16), settings.size("temporal_patch_size", 2)
    if media.frames < group:
        raise SettingsError(f"The model's processor refuses a video of fewer than {group} frames. Give more.")
    groups = math.ceil(media.frames / group)
    pixels = _pixel_range(settings, media, shortest_edge=128 * 32**2, longest_edge=768 * 32**2)
    pixels = attrs.evolve(pixels, frames=groups * group, widens_slivers=True)
    if settings.flag("cap_pixels_per_frame"):
        frame_pixels = settings.size("max_video_tokens", 768) * pixels.cell_pixels**2
        frame_pixels = _capped(pixels, min(frame_pixels, pixels.max_pixels // media.frames))
        pixels = attrs.evolve(pixels, max_pixels=frame_pixels * media.frames)
    return _cost(processor, media, pixels, groups=groups, wrapper=None)


def _image(settings: Config, processor: Processor, media: Media) -> VisualTokens:
    pixels = _pixel_range(_with_pixel_keys(settings), media, shortest_edge=4 * 28**2, longest_edge=1280 * 28**2)
    return _cost(processor, media, pixels, groups=1, wrapper=_MARKERS)


def _settings(config: Config, processor: Processor, media: Media, **published_size: int) -> Config:
    vision = vision_config(config)
    return blocks.processor_settings(
        processor,
        media,
        size=published_size,
        patch_size=vision.size("patch_size"),
        merge_size=vision.size("spatial_merge_size"),
        temporal_patch_size=vision.size("temporal_patch_size"),
    )


def _with_pixel_keys(settings: Config) -> Config:
    """Qwen2's processors also take the range as `min_pixels` and `max_pixels`, which win over `size`."""
    edges = {"shortest_edge": "min_pixels", "longest_edge": "max_pixels"}
    stated = {edge: settings.size(key) for edge, key in edges.items() if key in settings}
    return settings.with_values(size={**settings.child("size").with_aliases(**edges).values, **stated})


def _pixel_range(settings: Config, media: Media, **default_size: int) -> blocks.PixelRange:
    """The two edges are areas, despite their names."""
    size = settings.child("size").with_defaults(**default_size)
    return blocks.PixelRange(
        cell_pixels=settings.size("patch_size", 14) * settings.size("merge_size", 2),
        min_pixels=size.size("shortest_edge"),
        max_pixels=media.max_pixels or size.size("longest_edge"),
    )


def _capped(pixels: blocks.PixelRange, frame_pixels: int) -> int:
    """A frame's share under `cap_pixels_per_frame`, which stays a little over the lower limit."""
    return max(min(pixels.max_pixels, frame_pixels), int(pixels.min_pixels * 1.05))


def _cost(
    processor: Processor, media: Media, pixels: blocks.PixelRange, *, groups: int, wrapper: int | None
) -> VisualTokens:
    def rule(height: int, width: int) -> blocks.TokenCount:
        return blocks.TokenCount(groups * pixels.cells(height, width), wrapper)

    return blocks.media_cost(processor, media, rule, pixels.candidates())
