"""Cutting an image into a grid of square tiles."""

import math
from collections.abc import Iterator

Size = tuple[int, int]
"""Height and width, or rows and columns."""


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


def nearest_grid(height: int, width: int, tile_pixels: int, counts: range) -> Size:
    """By aspect ratio. Of equally near grids, a later one wins if the image would fill over half of it."""
    best, least_error = (1, 1), math.inf
    for rows, columns in (grid for tiles in counts for grid in reversed(list(grids_of(tiles)))):
        error = abs(width / height - columns / rows)
        if error < least_error or (error == least_error and 2 * height * width > rows * columns * tile_pixels**2):
            best, least_error = (rows, columns), error
    return best
