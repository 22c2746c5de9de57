"""Folds the tensors that differ only in the number of a layer or an expert."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

from modelsizer.values.checkpoint import StoredTensor

# Names are given a leading dot for it: a search that starts at a dot is several times faster than a look-behind.
_INDEX = re.compile(r"\.([0-9]{1,9})(?![^.])")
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
    groups = defaultdict(list)
    for one in tensors:
        pieces = _INDEX.split(f".{one.name}")
        groups[_folder(one.file), tuple(pieces[::2]), one.dtype, one.shape, one.bytes].append(pieces[1::2])
    return [
        Row(folder, _name(words, indexes), shape, dtype, len(indexes), len(indexes) * size_bytes)
        for (folder, words, dtype, shape, size_bytes), indexes in sorted(groups.items(), key=itemgetter(0))
    ]


def _name(words: tuple[str, ...], indexes: list[list[str]]) -> str:
    spans = [f".{_span(set(column))}" for column in zip(*indexes, strict=True)]
    return "".join(word + span for word, span in zip(words, [*spans, ""], strict=True)).removeprefix(".")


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
