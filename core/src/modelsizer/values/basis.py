"""How far a figure can be trusted."""

from enum import StrEnum


class Basis(StrEnum):
    """Whether a figure follows from a confirmed rule, rests on an assumption, or is not known."""

    EXACT = "exact"
    ESTIMATED = "estimated"
    UNKNOWN = "unknown"
