"""`attrs.frozen`, but quicker to apply.

attrs writes and compiles `__repr__`, `__eq__` and `__hash__` for every class, which for our dozens of values was an
eighth of a command's time. Here all classes share one of each. Slots make attrs build a class twice, so
they are only for values that come in great numbers.
"""

from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING

import attrs

__all__ = ["frozen"]

if TYPE_CHECKING:
    from attrs import frozen
else:

    def frozen(cls=None, /, *, eq=True, repr=True, slots=False, **options):
        def decorate(plain):
            made = attrs.frozen(plain, eq=False, repr=False, slots=slots, **options)
            if repr:
                made.__repr__ = _repr
            if eq:
                made.__eq__, made.__hash__ = _eq, _hash
            return made

        return decorate if cls is None else decorate(cls)


@cache
def _compared_fields(cls: type[attrs.AttrsInstance]) -> "attrgetter[object]":
    return attrgetter("__class__", *(field.name for field in attrs.fields(cls) if field.eq))


def _repr(self: attrs.AttrsInstance) -> str:
    fields = (f"{field.name}={getattr(self, field.name)!r}" for field in attrs.fields(type(self)) if field.repr)
    return f"{type(self).__name__}({', '.join(fields)})"


def _eq(self: attrs.AttrsInstance, other: object) -> object:
    fields_of = _compared_fields(type(self))
    return fields_of(self) == fields_of(other) if type(other) is type(self) else NotImplemented


def _hash(self: attrs.AttrsInstance) -> int:
    return hash(_compared_fields(type(self))(self))
