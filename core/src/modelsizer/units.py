"""Quantities as people type and read them."""

import re

from modelsizer.errors import UsageError

MIB, GIB = 1 << 20, 1 << 30
MAX_COUNT = 1 << 32

_NUMBER_AND_UNIT = re.compile(r"([0-9][0-9.,_'\s]{0,24}?|\.[0-9]{1,9})\s*([a-z/]*)")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([,_'\s][0-9]{3})+(\.[0-9]+)?")
_TOKEN_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}
# GB means GiB here, as it does on a card's box.
_MEMORY_UNITS = {"": GIB, "b": 1} | {
    prefix + suffix: 1 << 10 * power for power, prefix in enumerate("kmgt", 1) for suffix in ("", "b", "ib")
}
_BANDWIDTH_UNITS = {"": 1, "gb": 1, "gb/s": 1, "gbs": 1, "tb/s": 1000}


def parse_tokens(value: int | str, what: str, *, least: int = 1) -> int:
    """`32768`, `32,768` or `32k`. `what` names the argument in an error."""
    number = _quantity(value, _TOKEN_UNITS, what, "32768 or 32k")
    is_bare = str(value).strip()[-1].isdigit()
    if (is_bare and not number.is_integer()) or not least <= number <= MAX_COUNT:
        raise UsageError(f"{what} is {value!r}, but must be a whole number from {least} to {MAX_COUNT:,}.")
    return int(number)


def parse_memory_bytes(value: float | str, what: str) -> int:
    """`24`, `24GB`, `7,5` or `8192MiB`; a bare number is GiB."""
    return int(_quantity(value, _MEMORY_UNITS, what, "24, 24GB or 8192MiB"))


def parse_bandwidth_gbs(value: float | str, what: str) -> float:
    """`936`, `936 GB/s` or `3.35TB/s`."""
    number = _quantity(value, _BANDWIDTH_UNITS, what, "936 or 936GB/s")
    if not number:
        raise UsageError(f"{what} must be more than 0.")
    return number


def parse_image_size(value: tuple[int, int] | str) -> tuple[int, int]:
    """Height and width, from `1080x1920`, or one side of a square."""
    sides = re.split(r"[x×*]", value.lower()) if isinstance(value, str) else list(map(str, value))
    if len(sides) > 2 or not all(re.fullmatch(r"\s*[0-9][0-9,]*\s*(px)?\s*", side) for side in sides):
        raise UsageError(f"The image size is {value!r}; give height by width, such as 1080x1920.")
    pixels = [parse_tokens(side.replace("px", ""), "A side of the image") for side in sides]
    return pixels[0], pixels[-1]


def format_bytes(size_bytes: int) -> str:
    """A size as the commands print it, such as `1.50 GiB`."""
    for unit, step in (("GiB", GIB), ("MiB", MIB), ("KiB", 1 << 10)):
        if abs(size_bytes) >= step:
            return f"{size_bytes / step:,.2f} {unit}" if step == GIB else f"{size_bytes / step:.1f} {unit}"
    return f"{size_bytes} B"


def format_tokens(tokens: int) -> str:
    """`32K` where that is exact."""
    return f"{tokens:,}" if tokens % 1024 else f"{tokens // 1024}K"


def format_speed(tokens_per_second: float) -> str:
    """No more digits than an estimate deserves."""
    return f"{tokens_per_second:,.{0 if tokens_per_second >= 10 else 1 if tokens_per_second >= 0.1 else 2}f}"


def _quantity(value: float | str, units: dict[str, int], what: str, examples: str) -> float:
    refusal = UsageError(f"{what} is {value!r}, which is not understood. Write it like {examples}.")
    match = _NUMBER_AND_UNIT.fullmatch(str(value).strip().lower())
    if not match or match[2] not in units:
        raise refusal
    digits = match[1].strip()
    digits = re.sub(r"[,_'\s]", "", digits) if _THOUSANDS.fullmatch(digits) else digits.replace(",", ".")
    try:
        return float(digits) * units[match[2]]
    except ValueError:
        raise refusal from None
