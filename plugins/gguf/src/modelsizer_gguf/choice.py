"""Tells from file names alone which GGUFs a source offers, and picks the one that was asked for."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import Enum, auto

import attrs

from modelsizer.plugin import NotFoundError, Origin, UsageError
from modelsizer_gguf.quants import find_quant, nominal_bits

SUFFIX = ".gguf"
USUAL_QUANT = "Q4_K_M"
_PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_TAG = re.compile(
    r"(?<![A-Z0-9])((?:UD-)?(?:[IT]?Q\d(?:_(?:\d|[KSMLXNTP]{1,3}|R\d))*|B?F16|F32|FP16|FP32|MXFP4(?:_MOE)?|NVFP4))"
    r"(?![A-Z0-9])",
    re.IGNORECASE,
)
_MATRIX_WORDS = {"imatrix", "imat", "i1"}
_DRAFT_WORDS = {"mtp", "draft", "eagle3", "dflash"}
_PROJECTOR_ORDER = ("F16", "BF16", "Q8_0", "F32")
_MOST_NAMED = 30


class Use(Enum):
    MODEL = auto()
    DRAFT = auto()
    PROJECTOR = auto()
    MATRIX = auto()
    """An importance matrix, which llama-imatrix also saves as a GGUF."""


@attrs.frozen(kw_only=True)
class Offer:
    """One GGUF, whole or in parts."""

    parts: tuple[str, ...]
    """The files that its name implies, whether or not they are there."""
    path: str
    """Without the part number and the suffix."""
    tag: str | None
    """The quant in its name."""
    words: tuple[str, ...]
    """The rest of its name, which the quants of one model share."""
    use: Use

    @property
    def stem(self) -> str:
        return self.path.rpartition("/")[2]


def offer_of(name: str) -> Offer:
    parts: tuple[str, ...] = (name,)
    if (split := _PART.search(name)) and 1 <= int(split[1]) <= int(split[2]):
        parts = tuple(_PART.sub(rf"-{number:05}-of-\2", name) for number in range(1, int(split[2]) + 1))
    path = _PART.sub("", name)[: -len(SUFFIX)] if is_gguf_name(name) else name
    tags = _TAG.findall(path)
    words = re.findall(r"[^\W_]+", _TAG.sub(" ", path.rpartition("/")[2]).lower())
    use = Use.MODEL
    if "mmproj" in path.lower() or "projector" in words:
        use = Use.PROJECTOR
    elif "imatrix" in words and not tags:
        use = Use.MATRIX
    return Offer(
        parts=parts,
        path=path,
        tag=tags[-1].upper().replace("FP16", "F16").replace("FP32", "F32") if tags else None,
        words=tuple(word for word in words if word not in _MATRIX_WORDS),
        use=use,
    )


def is_gguf_name(name: str) -> bool:
    return name.lower().endswith(SUFFIX) and not name.rpartition("/")[2].startswith("._")  # macOS's resource forks


class Offers:
    """The GGUFs of one folder or repository."""

    def __init__(self, names: Iterable[str]) -> None:
        sets = {_PART.sub(r"-of-\2", name): name for name in filter(is_gguf_name, names)}
        self.all = _with_drafts_marked([offer_of(name) for name in sets.values()])
        self._by_use = {use: [offer for offer in self.all if offer.use is use] for use in Use}
        self._projectors: defaultdict[frozenset[str], list[Offer]] = defaultdict(list)
        for offer in self._by_use[Use.PROJECTOR]:
            self._projectors[frozenset(offer.words) - {"mmproj"}].append(offer)
        names_words = [set(offer.words) for offer in self._by_use[Use.MODEL]]
        self._common_words = set.intersection(*names_words) if names_words else None
        self._tags = Counter(offer.tag for offer in self._by_use[Use.MODEL])
        self._stems = Counter(offer.stem.lower() for offer in self.all)

    def variant(self, offer: Offer) -> str:
        """The shortest name that `choose` knows it by."""
        if offer.use is Use.MODEL and offer.tag and self._tags[offer.tag] == 1:
            return offer.tag
        return offer.stem if self._stems[offer.stem.lower()] == 1 else offer.path.replace("/", "--")

    def quants_of(self, model: Offer) -> list[Offer]:
        """It and the other quants of the same model."""
        return [offer for offer in self._by_use[model.use] if offer.words == model.words]

    def choose(self, origin: Origin) -> tuple[Offer, tuple[str, ...]]:
        """The variant that was named. Else the usual quant or the nearest, with a warning that says so."""
        if origin.variant:
            return self._named(origin, origin.variant), ()
        choices = next(offers for use in Use if (offers := self._by_use[use]))
        chosen = min(choices, key=_distance_from_usual)
        if len(choices) == 1:
            return chosen, ()
        others = self._listed(offer for offer in choices if offer != chosen)
        return chosen, (f"No quant was named, so {self.variant(chosen)} is used. MODEL:NAME picks from {others}.",)

    def projector_for(self, model: Offer) -> Offer | None:
        """A projector named after the model, or else any, if the source has no other model it could belong to."""
        if model.use is not Use.MODEL:
            return None
        own = self._projectors.get(frozenset(model.words))
        is_alone = self._common_words is None or self._common_words.issuperset(model.words)
        return min(own or (self._by_use[Use.PROJECTOR] if is_alone else ()), key=_projector_rank, default=None)

    def _named(self, origin: Origin, variant: str) -> Offer:
        wanted, models = variant.strip().upper().removesuffix(SUFFIX.upper()), self._by_use[Use.MODEL]
        if wanted == "MMPROJ" and (projectors := self._by_use[Use.PROJECTOR]):
            return min(projectors, key=_projector_rank)
        tag = _usual_spelling(offer_of(wanted).tag if _TAG.fullmatch(wanted) else wanted)
        matches = (
            [offer for offer in self.all if wanted in (self.variant(offer).upper(), offer.stem.upper())]
            or [offer for offer in models if _usual_spelling(offer.tag) == tag]
            or [offer for offer in models if offer.tag == f"UD-{tag}"]
        )
        if len(matches) > 1:
            raise UsageError(f"{origin.name}: several files are {variant}. Name one of {self._listed(matches)}.")
        if not matches:
            raise NotFoundError(f"{origin.name}: no file is {variant}. Choose from {self._listed(self.all)}.")
        return matches[0]

    def _listed(self, offers: Iterable[Offer]) -> str:
        names = [self.variant(offer) for offer in offers]
        return ", ".join(names[:_MOST_NAMED]) + (" and others" if names[_MOST_NAMED:] else "")


def _with_drafts_marked(offers: list[Offer]) -> list[Offer]:
    """`MTP` names a draft only beside a model without it. On its own it names a model that has draft layers."""
    models = [offer for offer in offers if offer.use is Use.MODEL]
    drafts = {offer for offer in models if _DRAFT_WORDS & set(re.split(r"[\W_]+", offer.path.lower()))}
    if len(drafts) == len(models):
        return offers
    return [attrs.evolve(offer, use=Use.DRAFT) if offer in drafts else offer for offer in offers]


def _usual_spelling(tag: str | None) -> str | None:
    quant = find_quant("MXFP4_MOE" if tag == "MXFP4" else tag or "")
    return quant.name if quant else tag


def _distance_from_usual(offer: Offer) -> tuple[float, bool, bool, int]:
    tag = offer.tag or ""
    bits, usual_bits = nominal_bits(tag) or 64, nominal_bits(USUAL_QUANT) or 0
    return abs(bits - usual_bits), not tag.endswith(USUAL_QUANT), "_K" not in tag, len(offer.path)


def _projector_rank(offer: Offer) -> int:
    return _PROJECTOR_ORDER.index(offer.tag) if offer.tag in _PROJECTOR_ORDER else len(_PROJECTOR_ORDER)
