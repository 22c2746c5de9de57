"""The flags of `vllm serve`, read as vLLM reads them."""

import json
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import attrs

from modelsizer.plugin import UsageError

AUTO_LENGTH = -1
MAX_COUNT = 1 << 50
_UNITS = {"": 1} | {
    unit: base**power for base, units in ((1000, "kmgt"), (1024, "KMGT")) for power, unit in enumerate(units, 1)
}
_SPELLINGS = {
    "-tp": "tensor_parallel_size",
    "-pp": "pipeline_parallel_size",
    "-dp": "data_parallel_size",
    "-ep": "enable_expert_parallel",
    "-q": "quantization",
    "-sc": "speculative_config",
    "-cc": "compilation_config",
    "--kv-cache-memory": "kv_cache_memory_bytes",
    "--device-memory-utilization": "gpu_memory_utilization",
}


def _count(text: str, least: int = 1) -> int:
    """To vLLM, `32k` is 32,000 and `32K` is 32,768."""
    match = re.fullmatch(
        r"\s*([0-9]{1,16}(?:\.[0-9]+(?=[kmgt]))?)([kmgtKMGT]?)\s*", text.replace(",", "").replace("_", "")
    )
    if not match or not least <= (count := int(float(match[1]) * _UNITS[match[2]])) <= MAX_COUNT:
        raise ValueError(f"a whole number of at least {least}")
    return count


def _length(text: str) -> int:
    return AUTO_LENGTH if text.strip().lower() in ("-1", "auto") else _count(text)


def _number(requirement: str, holds: Callable[[float], bool]) -> Callable[[str], float]:
    def read(text: str) -> float:
        with suppress(ValueError):
            if holds(number := float(text.replace(",", "."))):
                return number
        raise ValueError(requirement)

    return read


def _word(text: str) -> str:
    return text.strip().lower()


def _one_of(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if _word(text) not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return _word(text)

    return read


def _limits(text: str) -> dict[str, int]:
    """JSON, in which a limit is a count or an object with one."""
    try:
        limits = {
            kind: limit.get("count", 1) if isinstance(limit, dict) else limit
            for kind, limit in json.loads(text).items()
        }
        return {kind: int(limit) for kind, limit in limits.items()}
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise ValueError("""JSON in quotes, such as '{"image": 2}'""") from None


def _option(read: Callable[[str], Any]) -> Any:
    return attrs.field(default=None, metadata={"read": read})


_STATE_DTYPE = _one_of("auto", "float32", "float16", "bfloat16")


@attrs.frozen(kw_only=True)
class Flags:
    """The flags that are modelled, under vLLM's names. None is not given; a field with no reader is a switch."""

    tensor_parallel_size: int | None = _option(_count)
    pipeline_parallel_size: int | None = _option(_count)
    data_parallel_size: int | None = _option(_count)
    enable_expert_parallel: bool | None = None
    max_model_len: int | None = _option(_length)
    max_num_seqs: int | None = _option(_count)
    max_num_batched_tokens: int | None = _option(_count)
    gpu_memory_utilization: float | None = _option(_number("above 0 and at most 1", lambda share: 0 < share <= 1))
    kv_cache_memory_bytes: int | None = _option(_count)
    cpu_offload_gb: float | None = _option(_number("a number of GiB", lambda gib: 0 <= gib < MAX_COUNT))
    dtype: str | None = _option(_one_of("auto", "half", "float16", "bfloat16", "float", "float32"))
    quantization: str | None = _option(lambda text: None if _word(text) in ("", "none") else _word(text))
    kv_cache_dtype: str | None = _option(_word)
    mamba_cache_dtype: str | None = _option(_STATE_DTYPE)
    mamba_ssm_cache_dtype: str | None = _option(_STATE_DTYPE)
    block_size: int | None = _option(_count)
    max_cudagraph_capture_size: int | None = _option(_count)
    mm_encoder_tp_mode: str | None = _option(_one_of("weights", "data"))
    limit_mm_per_prompt: Mapping[str, int] | None = attrs.field(default=None, metadata={"read": _limits}, hash=False)
    language_model_only: bool | None = None
    enforce_eager: bool | None = None
    enable_prefix_caching: bool | None = None
    enable_chunked_prefill: bool | None = None
    enable_extensible_kv_cache: bool | None = None
    disable_hybrid_kv_cache_manager: bool | None = None
    async_scheduling: bool | None = None
    changes_config: bool = False
    """No flag itself: one that is not modelled may give the model another config."""

    def words(self) -> Iterator[str]:
        for name in _FIELDS:
            value = getattr(self, name)
            option = name.replace("_", "-")
            if isinstance(value, bool):
                yield f"--{option}" if value else f"--no-{option}"
            elif value is not None:
                yield from (f"--{option}", json.dumps(value) if isinstance(value, dict) else str(value))


_FIELDS = {name: field for name, field in attrs.fields_dict(Flags).items() if name != "changes_config"}


@attrs.frozen
class Unmodelled:
    name: str
    """With underscores and no dashes before it."""
    words: tuple[str, ...]
    """As typed, with its values."""


def parse_flags(words: Sequence[str]) -> tuple[Flags, tuple[Unmodelled, ...]]:
    """The last of a repeated flag wins."""
    values: dict[str, Any] = {}
    others = []
    for typed in _options(words):
        option, has_value, attached = typed[0].partition("=")
        given = (attached, *typed[1:]) if has_value else typed[1:]
        spelling, _, key = option.partition(".")
        name = _name(spelling)
        switch = name.removeprefix("no_")
        if switch in _FIELDS and not _FIELDS[switch].metadata:
            if given:
                raise UsageError(f"{option} takes no value, but {given[0]!r} follows it.")
            values[switch] = name == switch
        elif name not in _FIELDS:
            others.append(Unmodelled(name, typed))
        elif key and name == "limit_mm_per_prompt":
            if key.partition(".")[2] in ("", "count"):
                limit = _value(option, given, lambda text: _count(text, 0))
                values[name] = {**values.get(name, {}), key.partition(".")[0]: limit}
            else:
                others.append(Unmodelled(name, typed))
        else:
            values[name] = _value(option, given, _FIELDS[name].metadata["read"])
    changes_config = any(flag.name in ("hf_overrides", "rope_scaling", "config") for flag in others)
    return Flags(**values, changes_config=changes_config), tuple(others)


def _options(words: Sequence[str]) -> list[tuple[str, ...]]:
    """Each option with the words that follow it."""
    options: list[tuple[str, ...]] = []
    for word in _unquoted(words):
        if word.strip() in ("--", "\\"):  # a backslash is what is left of a line break
            continue
        if re.match(r"--?[A-Za-z]", word):
            options.append((word,))
        elif options:
            options[-1] += (word,)
        else:
            raise UsageError(f"{word!r} is not one of vLLM's flags, which start with a dash.")
    return options


def _unquoted(words: Sequence[str]) -> Iterator[str]:
    """Flags that were pasted within one pair of quotes arrive as one word."""
    for word in words:
        try:
            yield from shlex.split(word.replace("\\\n", " ")) if re.match(r"\s*--?[A-Za-z][\w.-]*\s", word) else [word]
        except ValueError:
            raise UsageError(f"{word[:40]!r} has a quote that is not closed.") from None


def _name(option: str) -> str:
    """Like vLLM's parser, this takes the start of a long flag for the whole."""
    name = _SPELLINGS.get(option.replace("_", "-"), option.lstrip("-").replace("-", "_"))
    longer = [field for field in _FIELDS if field.startswith(name)]
    return longer[0] if option.startswith("--") and len(longer) == 1 else name


def _value(option: str, given: Sequence[str], read: Callable[[str], Any]) -> Any:
    if len(given) != 1:
        raise UsageError(f"{option} takes one value, but has {len(given)}. Put quotes around a value with spaces.")
    try:
        return read(given[0])
    except ValueError as requirement:
        raise UsageError(f"{option} is {given[0][:40]!r}, but must be {requirement}.") from None
