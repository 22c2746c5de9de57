"""Reading sizes, which configs and processor files give in several forms."""

from modelsizer.plugin import Config, Processor
from modelsizer_multimodal.tiles import Size

_MOST_TILES = 256  # published processors cut an image into 36 at most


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


def general_settings(processor: Processor) -> Config:
    return processor.general or Config({}, "processor_config.json")
