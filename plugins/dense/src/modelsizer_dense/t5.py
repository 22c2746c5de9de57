"""T5, Flan-T5 and mT5. The geometry and the caches are the decoder's, where there is one."""

from modelsizer.plugin import CacheKind, Config, Heads, Module, Role, Span, blocks, family

_GENERATORS = ("ForConditionalGeneration", "LMHeadModel")
_PROJECTIONS = ("q", "k", "v", "o")


@family(
    vocab_size=32128,
    hidden_size=512,
    d_ff=2048,
    num_layers=6,
    num_attention_heads=8,
    head_dim=64,
    max_position_embeddings=512,  # the input length in training; relative positions set no hard limit
    tie_word_embeddings=True,
    relative_attention_num_buckets=32,
    feed_forward_proj="relu",
)
def t5(config: Config, model: Module) -> None:
    config = config.with_aliases(
        hidden_size="d_model",
        num_layers="num_hidden_layers",
        num_attention_heads="num_heads",
        head_dim="d_kv",
        max_position_embeddings="n_positions",
    )
    task = blocks.saved_task(model, config, *_GENERATORS, "Model", "EncoderModel", classifiers=True)
    encoder_layers = config.depth("num_layers")
    decodes = task not in ("EncoderModel", "ForTokenClassification")
    decoder_layers = config.depth("num_decoder_layers", encoder_layers) if decodes else 0
    model = blocks.text_geometry(model, config.with_values(num_hidden_layers=decoder_layers or encoder_layers))
    body = model / "transformer" if task.endswith("Classification") else model
    body.tensor("shared.weight", config.size("vocab_size"), body.width, role=Role.EMBEDDING)
    _stack(body / "encoder", config, encoder_layers, decodes=False)
    if decodes:
        _stack(body / "decoder", config, decoder_layers, decodes=True)
    _head(model, config, task)


mt5 = t5.variant(
    vocab_size=250112,
    d_ff=1024,
    num_layers=8,
    num_attention_heads=6,
    max_position_embeddings=1024,
    feed_forward_proj="gated-gelu",
)


def _stack(at: Module, config: Config, count: int, *, decodes: bool) -> None:
    heads = Heads(query=config.size("num_attention_heads"), dim=config.size("head_dim"))
    mlp_names = ("wi_0", "wi_1", "wo") if config.text("feed_forward_proj").startswith("gated-") else ("wi", "wo")
    layers = at.layers("block", count)
    for layer in layers:
        layer.norm("layer.0.layer_norm", "layer.1.layer_norm")
        blocks.attention(layer / "layer.0.SelfAttention", heads, names=_PROJECTIONS, span=Span() if decodes else None)
        if decodes:
            layer.norm("layer.2.layer_norm")
            blocks.attention(layer / "layer.1.EncDecAttention", heads, names=_PROJECTIONS, kind=CacheKind.CROSS)
        blocks.mlp(layer / f"layer.{2 if decodes else 1}.DenseReluDense", config.size("d_ff"), names=mlp_names)
    biases = layers[0] / "layer.0.SelfAttention.relative_attention_bias"
    biases.tensor("weight", config.size("relative_attention_num_buckets"), heads.query, role=Role.POSITION_EMBEDDING)
    at.norm("final_layer_norm")


def _head(model: Module, config: Config, task: str) -> None:
    # transformers builds every T5 tied, then unties on loading one that stores a head, as T5 1.1 and its heirs do.
    if task in _GENERATORS:
        blocks.language_head(model, config)
    if task == "ForSequenceClassification":
        model.linear("classification_head.dense", model.width, model.width, bias=True)
        blocks.classifier_head(model, config, task, name="classification_head.out_proj")
    else:
        blocks.classifier_head(model, config, task)
