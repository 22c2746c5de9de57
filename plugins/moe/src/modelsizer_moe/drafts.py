"""Multi-token-prediction layers, which are stored with a model and used only for speculative decoding."""

from modelsizer.plugin import Config, Module, Part


def draft_layers(model: Module, config: Config, stack: str | None = None) -> list[Module]:
    """The layers to fill. They follow the model's own, unless they have a `stack` to themselves."""
    config = config.with_aliases(num_nextn_predict_layers="num_mtp_layers")
    count = config.depth("num_nextn_predict_layers", 0, least=0)
    draft = model.within(width=config.size("hidden_size"), part=Part.DRAFT)
    if stack is not None:
        return draft.layers(stack, count)
    return draft.layers("model.layers", count, first=config.depth("num_hidden_layers"))


def join_streams(layer: Module) -> None:
    """What makes a draft layer's input from the next token's embedding and the last hidden state."""
    layer.norm("enorm", "hnorm")
    layer.linear("eh_proj", layer.width, 2 * layer.width)
