"""llama-server's flags, as build 9222 reads them. The last of a repeated flag wins."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs

from modelsizer.plugin import UsageError
from modelsizer_llamacpp.settings import CACHE_BLOCK_BYTES

ALL_LAYERS = 1 << 30
MOST_SLOTS = 256
_INT32_MAX = (1 << 31) - 1


@attrs.frozen(kw_only=True)
class Flags:
    """None is a setting that was not given."""

    context_size: int | None = None
    slots: int | None = None
    unified: bool | None = None
    batch: int | None = None
    ubatch: int | None = None
    flash_attention: bool | None = None
    key_type: str | None = None
    value_type: str | None = None
    swa_full: bool | None = None
    gpu_layers: int | None = None
    tensor_split: tuple[float, ...] | None = None
    kv_on_gpu: bool | None = None
    cpu_moe_layers: int | None = None
    overrides: tuple[tuple[str, str], ...] = ()
    """Of `-ot`: a pattern of tensor names, and the buffer that they go to."""
    devices: tuple[str, ...] | None = None
    """Names that end in the GPU's index, such as `CUDA0`."""
    split_mode: str | None = None
    main_gpu: int | None = None
    projector: str | None = None
    uses_projector: bool | None = None
    projector_on_gpu: bool | None = None
    draft_file: str | None = None
    draft_repo: str | None = None
    draft_gpu_layers: int | None = None
    draft_key_type: str | None = None
    draft_value_type: str | None = None
    prompt_cache_mib: int | None = None
    carried: tuple[str, ...] = ()
    """The words that go into the launch line as they are."""
    unmodelled: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    """Flags that name a model, which the MODEL argument has done already."""

    @property
    def pins_placement(self) -> bool:
        chosen = (self.gpu_layers, self.tensor_split, self.cpu_moe_layers)
        return chosen != (None, None, None) or self.kv_on_gpu is False or bool(self.overrides)

    @property
    def uncounted(self) -> tuple[str, ...]:
        """Those of `unmodelled` that change what is allocated."""
        return tuple(name for name in self.unmodelled if name in _TAKE_MEMORY)


def _whole(least: int, most: int = _INT32_MAX) -> Callable[[str], int]:
    def read(text: str) -> int:
        match = re.fullmatch(r"(-?\d{1,12}|\d{1,3}(?:,\d{3}){1,3})(k?)", text.strip().lower())
        number = int(match[1].replace(",", "")) * (1024 if match[2] else 1) if match else None
        if number is None or not least <= number <= most:
            raise ValueError(f"a whole number from {least} to {most:,}")
        return number

    return read


def _one_of(meanings: dict[str, Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        if text.lower() not in meanings:
            raise ValueError(f"one of {', '.join(meanings)}")
        return meanings[text.lower()]

    return read


def _slots(text: str) -> int | None:
    return None if text == "-1" else _whole(1, MOST_SLOTS)(text)


def _layers(text: str) -> int | None:
    count = _whole(-_INT32_MAX)({"auto": "-1", "all": "-2"}.get(text.lower(), text))
    return None if count == -1 else count if count >= 0 else ALL_LAYERS


def _shares(text: str) -> tuple[float, ...]:
    parts = re.split(r"[,/]+", text.strip(","))
    if not all(re.fullmatch(r"\s*(\d{1,12}\.?\d*|\.\d+)\s*", part) for part in parts):
        raise ValueError("a share for each GPU, such as 3,1")
    return tuple(map(float, parts))


def _devices(text: str) -> tuple[str, ...]:
    names = () if text == "none" else tuple(dict.fromkeys(text.split(",")))
    if not all(re.fullmatch(r"[A-Za-z]+[0-9]{1,4}", name) for name in names):
        raise ValueError("none, or names such as CUDA0,CUDA1")
    return names


def _overrides(text: str) -> tuple[tuple[str, str], ...]:
    rules = [rule.partition("=") for rule in text.split(",")]
    try:
        if all(re.compile(pattern) and buffer for pattern, _, buffer in rules):
            return tuple((pattern, buffer) for pattern, _, buffer in rules)
    except re.error:
        pass
    raise ValueError("a regular expression and a buffer, such as exps=CPU")


_cache_type = _one_of({name: name for name in CACHE_BLOCK_BYTES})
_ON_OFF = dict.fromkeys(("on", "auto", "1", "-1", "true", "enabled"), True) | dict.fromkeys(
    ("off", "0", "false", "disabled"), False
)


@attrs.frozen
class _Option:
    field: str | None
    meaning: Any = None
    """A function that reads the next word, or else the value that the flag alone stands for."""
    is_carried: bool = False
    """The launch line repeats it, instead of writing the setting anew."""


_MODEL_SOURCE = _Option("ignored", str)
_SPELLINGS = {
    "-c --ctx-size": _Option("context_size", _whole(0)),
    "-np --parallel": _Option("slots", _slots),
    "-kvu --kv-unified": _Option("unified", True),
    "-no-kvu --no-kv-unified": _Option("unified", False),
    "-b --batch-size": _Option("batch", _whole(1)),
    "-ub --ubatch-size": _Option("ubatch", _whole(1)),
    "-fa --flash-attn": _Option("flash_attention", _one_of(_ON_OFF)),
    "-ctk --cache-type-k": _Option("key_type", _cache_type),
    "-ctv --cache-type-v": _Option("value_type", _cache_type),
    "--swa-full": _Option("swa_full", True),
    "-ngl --gpu-layers --n-gpu-layers": _Option("gpu_layers", _layers),
    "-ts --tensor-split": _Option("tensor_split", _shares),
    "-kvo --kv-offload": _Option("kv_on_gpu", True),
    "-nkvo --no-kv-offload": _Option("kv_on_gpu", False),
    "-ncmoe --n-cpu-moe": _Option("cpu_moe_layers", _whole(0)),
    "-cmoe --cpu-moe": _Option("cpu_moe_layers", ALL_LAYERS),
    "-fit --fit": _Option(None, _one_of(_ON_OFF)),
    "-mm --mmproj": _Option("projector", str),
    "--mmproj-auto": _Option("uses_projector", True),
    "--no-mmproj --no-mmproj-auto": _Option("uses_projector", False),
    "-ngld --spec-draft-ngl --gpu-layers-draft --n-gpu-layers-draft": _Option("draft_gpu_layers", _layers),
    "-m --model -mu --model-url -hf -hfr --hf-repo -hff --hf-file -dr --docker-repo": _MODEL_SOURCE,
    "-ot --override-tensor": _Option("overrides", _overrides, is_carried=True),
    "-dev --device": _Option("devices", _devices, is_carried=True),
    "-sm --split-mode": _Option(
        "split_mode", _one_of({mode: mode for mode in ("none", "layer", "row", "tensor")}), is_carried=True
    ),
    "-mg --main-gpu": _Option("main_gpu", _whole(0), is_carried=True),
    "--mmproj-offload": _Option("projector_on_gpu", True, is_carried=True),
    "--no-mmproj-offload": _Option("projector_on_gpu", False, is_carried=True),
    "-md --model-draft --spec-draft-model": _Option("draft_file", str, is_carried=True),
    "-hfd -hfrd --hf-repo-draft --spec-draft-hf": _Option("draft_repo", str, is_carried=True),
    "-ctkd --cache-type-k-draft --spec-draft-type-k": _Option("draft_key_type", _cache_type, is_carried=True),
    "-ctvd --cache-type-v-draft --spec-draft-type-v": _Option("draft_value_type", _cache_type, is_carried=True),
    "-cram --cache-ram": _Option("prompt_cache_mib", _whole(-1), is_carried=True),
}
_OPTIONS = {name: option for names, option in _SPELLINGS.items() for name in names.split()}
_TAKE_MEMORY = frozenset(
    """--lora --lora-scaled --control-vector --control-vector-scaled --override-kv --no-op-offload --spec-type
    --embedding --embeddings --rerank --reranking -mmu --mmproj-url -mv --model-vocoder -otd --override-tensor-draft
    --spec-draft-override-tensor -cmoed --cpu-moe-draft --spec-draft-cpu-moe -ncmoed --n-cpu-moe-draft
    --spec-draft-n-cpu-moe --spec-draft-ncmoe -devd --device-draft --spec-draft-device""".split()  # noqa: SIM905
)
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(=.*)?", re.DOTALL)


def parse_flags(words: Sequence[str]) -> Flags:
    values: dict[str, Any] = {"overrides": (), "carried": (), "unmodelled": (), "ignored": ()}
    for name, *following in _grouped(words):
        option = _OPTIONS.get(name)
        if option is None:
            values["unmodelled"] += (name,)
        elif option is _MODEL_SOURCE:
            values["ignored"] += (name,)
        elif option.field == "overrides":
            values["overrides"] += _value(name, option, following)
        elif option.field:
            values[option.field] = _value(name, option, following)
        if option is None or option.is_carried:
            values["carried"] += (name, *following)
    return Flags(**values)


def _grouped(words: Sequence[str]) -> Iterator[list[str]]:
    """Each flag with the words that follow it. llama.cpp has no `--flag=value`, so that is taken apart."""
    group: list[str] = []
    for word in words:
        if _FLAG.fullmatch(word):
            if group:
                yield group
            name, *value = word.split("=", 1)
            group = [name.replace("_", "-") if name.startswith("--") else name, *value]
        elif group:
            group.append(word)
        else:
            raise UsageError(f"{word!r} is not a flag of llama-server. Write them like -c 8192 -ngl 20.")
    if group:
        yield group


def _value(name: str, option: _Option, following: list[str]) -> Any:
    if not callable(option.meaning):
        if following:
            raise UsageError(f"{name} takes no value, but {following[0]!r} follows it.")
        return option.meaning
    # Older builds took -fa with no value, and many guides still show that.
    if option.field == "flash_attention" and not following:
        return True
    if len(following) != 1:
        raise UsageError(f"{name} takes one value, but has {len(following) or 'none'}.")
    try:
        return option.meaning(following[0])
    except ValueError as expected:
        raise UsageError(f"{name} is {following[0]!r}, but must be {expected}.") from None
