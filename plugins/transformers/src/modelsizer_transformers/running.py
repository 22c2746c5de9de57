"""One forward pass over a few tokens of text."""

from typing import Any

import torch
from transformers import PreTrainedModel

from modelsizer_transformers.hollow import HollowWeights

TOKENS = 7
ENCODED_TOKENS = 5


def run(model: PreTrainedModel, **options: Any) -> Any:
    """The output of the whole model or, if that needs more than text, of its decoder."""
    with torch.no_grad(), HollowWeights():
        try:
            return model(**_inputs(model), use_cache=True, **options)
        except Exception:
            decoder = model.get_decoder()
            if decoder is model:
                raise
            return decoder(**_decoder_inputs(model, decoder), use_cache=True, **options)


def _inputs(model: PreTrainedModel) -> dict[str, torch.Tensor]:
    if model.config.is_encoder_decoder:
        return {"input_ids": _text(ENCODED_TOKENS), "decoder_input_ids": _text(TOKENS)}
    return {"input_ids": _text(TOKENS)}


def _decoder_inputs(model: PreTrainedModel, decoder: PreTrainedModel) -> dict[str, torch.Tensor]:
    inputs = {"input_ids": _text(TOKENS)}
    if model.config.is_encoder_decoder:
        inputs["encoder_hidden_states"] = torch.ones(1, ENCODED_TOKENS, decoder.config.hidden_size)
    return inputs


def _text(tokens: int) -> torch.Tensor:
    return torch.full((1, tokens), 5)  # the first few ids are usually special
