"""Folds the tensors that differ only in the number of a layer or an expert."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

from modelsizer.values.checkpoint import StoredTensor

_is_index = re.compile("[0-9]{1,9}").fullmatch
# Names are given a leading dot for it: a search that starts at a dot is several times faster than a look-behind.
_INDEX = re.compile(r"\.([0-9]{1,9})(?![^.])")
_MARK = "."  # no step can be one
_LAYER_STEPS = 3  # model.layers.0
_SHOWN_RUNS = 4
_folder = lru_cache(posixpath.dirname)


class Row(NamedTuple):
    folder: str
    name: str
    shape: tuple[int, ...]
    dtype: str
    copies: int
    bytes: int
    """Of all copies."""


def unfolded(tensors: Iterable[StoredTensor]) -> list[Row]:
    """In reading order, where layer 2 comes before layer 10."""
    rows = (Row(_folder(one.file), one.name, one.shape, one.dtype, 1, one.bytes) for one in tensors)
    return sorted(rows, key=lambda row: (row.folder, _INDEX.sub(lambda index: f".{index[1]:0>9}", f".{row.name}")))


def folded(tensors: Iterable[StoredTensor]) -> list[Row]:
    groups, split = defaultdict(list), cache(_without_indexes)
    for one in tensors:
        # The end of a name recurs in every layer and its start within one, so each is searched only once.
        end = one.name.split(".", _LAYER_STEPS)[-1]
        start_words, start_indexes = split(one.name.removesuffix(end))
        end_words, end_indexes = split(f"{end}.")
        key = _folder(one.file), start_words, end_words, one.dtype, one.shape, one.bytes
        groups[key].append(start_indexes + end_indexes)
    return [
        Row(folder, _name(start + end, indexes), shape, dtype, len(indexes), len(indexes) * size_bytes)
        for (folder, start, end, dtype, shape, size_bytes), indexes in sorted(groups.items(), key=itemgetter(0))
    ]


def _without_indexes(part: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The dot-ended steps of a part of a name, with a mark in the place of each index; and those indexes."""
    steps = part.split(".")[:-1]
    return tuple(_MARK if _is_index(step) else step for step in steps), tuple(filter(_is_index, steps))


def _name(steps: tuple[str, ...], indexes: list[tuple[str, ...]]) -> str:
    spans = (_span(set(column)) for column in zip(*indexes, strict=True))
    return ".".join(next(spans) if step == _MARK else step for step in steps)


def _span(indexes: set[str]) -> str:
    """`7`, `{0-60}`, `{0-2,61}` or `{3,7..47}`."""
    if len(indexes) == 1:
        return min(indexes)
    numbers = sorted(map(int, indexes))
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    texts = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    if len(texts) <= _SHOWN_RUNS:
        return f"{{{','.join(texts)}}}"
    is_even = len({after - before for before, after in pairwise(numbers)}) == 1
    return f"{{{texts[0]},{texts[1]}{'..' if is_even else ',...,'}{texts[-1]}}}"
