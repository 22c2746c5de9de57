"""What surrounds a decoder's layers: the embedding, the final norm and the head."""

from modelsizer.blocks.module import Module
from modelsizer.config import Config
from modelsizer.values.weights import Role

_MAIN_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size")


def decoder(
    model: Module,
    config: Config,
    *,
    body: str = "model",
    embedding: str = "embed_tokens",
    layers: str = "layers",
    norm: str | None = "norm",
    norm_bias: bool = False,
    head: str = "lm_head",
    head_bias: bool = False,
) -> list[Module]:
    """Add the outer weights and the geometry, and return the layers to fill. The keywords are checkpoint names."""
    width, vocabulary = config.size("hidden_size"), config.size("vocab_size")
    count, tied = config.depth("num_hidden_layers"), config.flag("tie_word_embeddings")
    model = model.within(width=width)
    model.geometry(hidden_size=width, layers=count, vocabulary=vocabulary, tied=tied, max_context=_limit(config))
    _warn_of_defaults(model, config)
    trunk = model / body
    trunk.tensor(f"{embedding}.weight", vocabulary, width, role=Role.EMBEDDING)
    if norm is not None:
        trunk.norm(norm, bias=norm_bias)
    task = _task(config)
    if task.endswith(("ForSequenceClassification", "ForTokenClassification")):
        labels = len(config.child("id2label").values) or config.size("num_labels", 2)
        model.linear("score", labels, width, bias=task.endswith("ForTokenClassification"))
    elif not task.endswith("Model") or task.endswith("LMHeadModel"):
        if not tied:
            model.tensor(f"{head}.weight", vocabulary, width, role=Role.HEAD)
        if head_bias:
            model.tensor(f"{head}.bias", vocabulary, role=Role.HEAD)
    return trunk.layers(layers, count)


def _task(config: Config) -> str:
    """The class that was saved. Embedders and rerankers reuse a decoder without its language head."""
    return "" if config.path else next(iter(config.texts("architectures")), "")


def _limit(config: Config) -> int | None:
    """The stated limit, unless YaRN stretches an original length beyond it."""
    limit = config.optional_size("max_position_embeddings")
    rope = config.child("rope_scaling" if "rope_scaling" in config else "rope_parameters")
    if limit and rope.get("rope_type", rope.get("type")) == "yarn" and "original_max_position_embeddings" in rope:
        return max(limit, int(rope.size("original_max_position_embeddings") * rope.number("factor", 1)))
    return limit


def _warn_of_defaults(model: Module, config: Config) -> None:
    """Nested configs are saved without their defaults, but a whole file that lacks a main size has lost it."""
    for key in () if config.path else _MAIN_SIZES:
        if key not in config and key in config.defaults:
            model.warn(f"{config.file} has no {key}; transformers' default of {config.get(key)} is used.")
