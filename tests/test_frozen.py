import pickle

import attrs
import pytest

from modelsizer.frozen import frozen
from modelsizer.plugin import StoredTensor


def point(decorator):
    @decorator(kw_only=True)
    class Point:
        x: int
        note: str = attrs.field(default="", eq=False, repr=False)

    return Point


@pytest.mark.parametrize("decorator", [attrs.frozen, frozen])
def test_ours_behaves_as_attrs_does(decorator):
    made, other = point(decorator), point(decorator)
    assert len({made(x=1), made(x=1, note="ignored"), made(x=2), other(x=1)}) == 3
    assert made(x=1) != made(x=2)
    assert made(x=1) != (1,)
    assert repr(attrs.evolve(made(x=1), x=3)) == "Point(x=3)"
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        made(x=1).x = 2


def test_a_stored_tensor_is_frozen_once_it_is_built():
    fields = {"name": "w", "dtype": "F16", "shape": (2,), "bytes": 4, "file": "m", "parameters": 2, "weight": None}
    tensor = StoredTensor(**fields)
    assert (type(tensor), attrs.asdict(tensor, recurse=False)) == (StoredTensor, fields)
    assert pickle.loads(pickle.dumps(tensor)) == tensor != attrs.evolve(tensor, bytes=8)
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        tensor.bytes = 8
