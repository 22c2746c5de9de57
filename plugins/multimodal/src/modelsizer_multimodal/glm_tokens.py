"""GLM's visual tokens. One budget covers all frames, and an image counts as one group of frames against it."""

import bisect
import math
from typing import Any

from modelsizer.plugin import Config, Media, Processor, SettingsError, VisualTokens, blocks


def glm4(config: Config, processor: Processor, media: Media) -> VisualTokens:
    """Sides are rounded to whole cells, and the area is scaled into a range."""
    is_video = media.frames > 1
    settings = _settings(config, processor, media, size={"longest_edge": 47040000 if is_video else 9633792})
    size, group = settings.child("size"), settings.size("temporal_patch_size")
    if 1 < media.frames < group:
        raise SettingsError(f"The model's processor refuses a video of fewer than {group} frames. Give more.")
    groups = math.ceil(media.frames / group)
    pixels = blocks.PixelRange(
        cell_pixels=settings.size("patch_size") * settings.size("merge_size"),
        min_pixels=size.size("shortest_edge", 112**2),
        max_pixels=media.max_pixels or size.size("longest_edge", 28**2 * (60000 if is_video else 15000)),
        frames=groups * group,
        widens_slivers=True,
    )

    def rule(height: int, width: int) -> blocks.TokenCount:
        return blocks.TokenCount(groups * pixels.cells(height, width), _markers(media))

    return blocks.media_cost(processor, media, rule, pixels.candidates())


def glm5(config: Config, processor: Processor, media: Media) -> VisualTokens:
    """Sides are padded to whole blocks, and the limits are counted in blocks."""
    settings = _settings(config, processor, media)
    group, expansion = settings.size("temporal_patch_size"), settings.size("patch_expand_factor", 1)
    block = settings.size("patch_size") * settings.size("merge_size") * expansion
    frames = media.frames if media.frames > 1 else group
    budget_frames = max(group, round(frames / group) * group)
    min_pixels = settings.size("min_image_tokens", 16) * group * block**2
    max_tokens = settings.size("max_image_tokens", 240000 if media.frames > 1 else 8000)
    most_blocks = (media.max_pixels or max_tokens * group * block**2) // (budget_frames * block**2)
    if not most_blocks:
        raise SettingsError("The pixel limit leaves less than one cell for each frame. Raise it or give fewer frames.")

    def padded(height: int, width: int) -> int:
        return math.ceil(height / block) * math.ceil(width / block)

    def rule(height: int, width: int) -> blocks.TokenCount:
        def shrunk_to(new_height: int) -> int:
            return padded(new_height, max(1, math.floor(width * new_height / height)))

        count = padded(height, width)
        if count * budget_frames * block**2 < min_pixels:
            scale = math.sqrt(min_pixels / (frames * height * width))
            count = padded(math.ceil(height * scale), math.ceil(width * scale))
        if count > most_blocks:
            tallest = bisect.bisect_right(range(1, height + 1), most_blocks, key=shrunk_to)
            count = shrunk_to(tallest) if tallest else 1
        return blocks.TokenCount(math.ceil(frames / group) * count * expansion**2, _markers(media))

    return blocks.media_cost(processor, media, rule, [blocks.fullest_size(most_blocks, block)])


def _settings(config: Config, processor: Processor, media: Media, **published: Any) -> Config:
    vision = config.child("vision_config")
    settings = blocks.processor_settings(
        processor,
        media,
        patch_size=vision.size("patch_size"),
        merge_size=vision.size("spatial_merge_size"),
        temporal_patch_size=vision.size("temporal_patch_size"),
        **published,
    )
    return settings.with_defaults(patch_size=14, merge_size=2, temporal_patch_size=2)


def _markers(media: Media) -> int | None:
    """Each group of a video's frames is followed by its time, as text."""
    return 2 if media.frames == 1 else None
