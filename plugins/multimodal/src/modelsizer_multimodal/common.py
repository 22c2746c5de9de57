"""Small things that several families do alike."""

from collections.abc import Iterator

from modelsizer.plugin import Config, Media, Module, Processor, SettingsError, VisualTokens, blocks

Size = tuple[int, int]
"""Height and width, or rows and columns."""

_MOST_TILES = 256  # published processors cut an image into 36 at most


def open_text_config(config: Config, usual_type: str, *, either_ties: bool = False) -> Config:
    """For a wrapper that takes any text model. Files leave out the 7B models' width, which the projector needs."""
    text = blocks.text_config(config, usual_type, either_ties=either_ties)
    return text.with_defaults(hidden_size=4096) if text.model_type in ("llama", "mistral", "qwen2") else text


def fixed_text_config(config: Config, text_type: str, *, either_ties: bool = False) -> Config:
    """For a wrapper that builds one type of text model, whatever name the file gives it."""
    return blocks.text_config(config, text_type, either_ties=either_ties).with_values(model_type=text_type)


def untied(model: Module, text: Config) -> Config:
    """For a wrapper that always has a head of its own."""
    blocks.warn_if_changed(model, text, tie_word_embeddings=False)
    return text.with_values(tie_word_embeddings=False)


def pair(config: Config, key: str) -> Size:
    """A height and a width, given as a list or as one number for both."""
    if not isinstance(config.get(key), list | tuple):
        return config.size(key), config.size(key)
    match config.counts(key):
        case (height, width) if height and width:
            return height, width
    raise config.error(key, "must be one or two positive numbers")


def pairs(config: Config, key: str) -> list[Size]:
    items = config.get(key)
    if not isinstance(items, list | tuple) or not 0 < len(items) <= _MOST_TILES:
        raise config.error(key, f"must be a list of 1 to {_MOST_TILES} pairs of numbers")
    return [pair(config.with_values(**{key: item or ()}), key) for item in items]


def side(settings: Config, key: str, default: int) -> int:
    """The side of a processor's square, which files give as a number or under one of several keys."""
    if not isinstance(settings.get(key), dict):
        return settings.size(key, default)
    size = settings.child(key)
    return size.size(next(filter(size.__contains__, ("height", "shortest_edge")), "longest_edge"), default)


def tile_limit(settings: Config, key: str, default: int) -> int:
    if (tiles := settings.size(key, default)) > _MOST_TILES:
        raise settings.error(key, f"must not exceed {_MOST_TILES}")
    return tiles


def grids_of(tiles: int) -> Iterator[Size]:
    """The grids of exactly this many tiles, the widest first."""
    return ((rows, tiles // rows) for rows in range(1, tiles + 1) if tiles % rows == 0)


def full_canvases(tiles: int, tile_pixels: int) -> list[Size]:
    """The sizes that fill this many tiles, the squarest first."""
    return sorted(((rows * tile_pixels, columns * tile_pixels) for rows, columns in grids_of(tiles)), key=max)


def least_scaled_grid(height: int, width: int, tile_pixels: int, most_tiles: int, *, enlarge: bool = False) -> Size:
    """Meta's canvas: the smallest with the least growth (with `enlarge`, the most), else with the least shrinking."""

    def rank(grid: Size) -> tuple[bool, float]:
        scale = min(grid[0] * tile_pixels / height, grid[1] * tile_pixels / width)
        return scale < 1, -scale if scale < 1 or enlarge else scale

    return min((grid for tiles in range(1, most_tiles + 1) for grid in grids_of(tiles)), key=rank)


def refuse_video(media: Media) -> None:
    if media.frames > 1:
        raise SettingsError("The model's processor takes no video. Count the frames as images, with --images.")


def refuse_max_pixels(media: Media) -> None:
    if media.max_pixels:
        raise SettingsError("The model's processor has no pixel limit to replace. Give a smaller --image-size instead.")


def constant_cost(processor: Processor, media: Media, tokens: blocks.Tokens, side_pixels: int) -> VisualTokens:
    """Where every size is brought to one square."""
    refuse_max_pixels(media)
    return blocks.media_cost(processor, media, lambda height, width: tokens, [(side_pixels, side_pixels)])


def general_settings(processor: Processor) -> Config:
    return processor.general or Config({}, "processor_config.json")
