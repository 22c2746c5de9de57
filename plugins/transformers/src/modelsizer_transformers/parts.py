"""Which part of a model a parameter belongs to."""

import re
from collections.abc import Callable

from transformers import PreTrainedModel

from modelsizer.plugin import Part

_AUDIO = re.compile(r"audio|speech|sound|acoustic|codec|talker|token2wav|code2wav")
_VISION = re.compile(r"vision|visual|image|video|vqmodel|\bvit\b")
_TEXT = re.compile(r"lm_head|language|text_|embed_tokens")


def part_finder(model: PreTrainedModel) -> Callable[[str], Part]:
    """What lies outside the text model goes by its name, or else to the tower that the model has."""
    trunks = _text_trunks(model)
    outside = [name for name, _ in model.named_parameters() if not name.startswith(trunks)]
    towers = {_tower_named(name) for name in outside} - {None}
    projector = Part.TEXT if not (trunks and towers) else Part.VISION if Part.VISION in towers else Part.OTHER

    def part_of(name: str) -> Part:
        if name.startswith(trunks):
            return Part.TEXT
        return _tower_named(name) or (Part.TEXT if _TEXT.search(name) else projector)

    return part_of


def _text_trunks(model: PreTrainedModel) -> tuple[str, ...]:
    text = model.config.get_text_config(decoder=True)
    if type(text) is type(model.config):
        return ()
    return tuple(
        f"{name}."
        for name, module in model.named_modules()
        if isinstance(module, PreTrainedModel) and type(module.config) is type(text) and not _tower_named(name)
    )


def _tower_named(name: str) -> Part | None:
    return Part.OTHER if _AUDIO.search(name) else Part.VISION if _VISION.search(name) else None
