"""How far a figure can be trusted."""

from enum import StrEnum


class Basis(StrEnum):
    EXACT = "exact"
    ESTIMATED = "estimated"
    UNKNOWN = "unknown"
