"""Folds the tensors that differ only in the number of a layer or an expert."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import NamedTuple

from modelsizer.values.checkpoint import StoredTensor

_INDEX = re.compile(r"(?<![^.])([0-9]{1,9})(?![^.])")
_SHOWN_RUNS = 4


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
    rows = (Row(posixpath.dirname(one.file), one.name, one.shape, one.dtype, 1, one.bytes) for one in tensors)
    return sorted(rows, key=lambda row: (row.folder, _INDEX.sub(lambda index: index[0].zfill(9), row.name)))


def folded(tensors: Iterable[StoredTensor]) -> list[Row]:
    groups: defaultdict[tuple[Row, tuple[str, ...]], list[list[str]]] = defaultdict(list)
    folders: dict[str, str] = {}
    for tensor in tensors:
        if tensor.file not in folders:
            folders[tensor.file] = posixpath.dirname(tensor.file)
        pieces = _INDEX.split(tensor.name)
        alike = Row(folders[tensor.file], "", tensor.shape, tensor.dtype, 1, tensor.bytes)
        groups[alike, tuple(pieces[::2])].append(pieces[1::2])
    ordered = sorted(groups.items(), key=lambda group: (group[0][0].folder, group[0][1], list(map(int, group[1][0]))))
    return [
        alike._replace(name=_name(words, indexes), copies=len(indexes), bytes=alike.bytes * len(indexes))
        for (alike, words), indexes in ordered
    ]


def _name(words: tuple[str, ...], indexes: list[list[str]]) -> str:
    spans = [_span(set(column)) for column in zip(*indexes, strict=True)]
    return "".join(word + span for word, span in zip(words, [*spans, ""], strict=True))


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
