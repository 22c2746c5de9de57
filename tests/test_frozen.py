import attrs
import pytest

from modelsizer.frozen import frozen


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
