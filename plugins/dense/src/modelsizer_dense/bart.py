"""BART, mBART and Whisper. The geometry and the caches are the decoder's; an encoder runs once and keeps nothing."""

from modelsizer.plugin import CacheKind, Config, Heads, Module, Role, Span, blocks, family

PROJECTIONS = ("q_proj", "k_proj", "v_proj", "out_proj")
POSITION_OFFSET = 2  # fairseq's tables of positions start with rows for padding

_GENERATORS = ("ForConditionalGeneration", "ForCausalLM")


@family(
    vocab_size=50265,
    hidden_size=1024,
    num_hidden_layers=12,
    encoder_layers=12,
    encoder_attention_heads=16,
    decoder_attention_heads=16,
    encoder_ffn_dim=4096,
    decoder_ffn_dim=4096,
    max_position_embeddings=1024,
    tie_word_embeddings=True,
    num_labels=3,
)
def bart(config: Config, model: Module) -> None:
    _bart(config, model)


@family(bart, num_labels=2)
def mbart(config: Config, model: Module) -> None:
    for stack in _bart(config, model):
        stack.norm("layer_norm", bias=True)


@family(
    vocab_size=51865,
    hidden_size=384,
    num_hidden_layers=4,
    encoder_layers=4,
    encoder_attention_heads=6,
    decoder_attention_heads=6,
    encoder_ffn_dim=1536,
    decoder_ffn_dim=1536,
    num_mel_bins=80,
    max_source_positions=1500,
    max_position_embeddings=448,
    tie_word_embeddings=True,
)
def whisper(config: Config, model: Module) -> None:
    config = _respelled(config).with_aliases(max_position_embeddings="max_target_positions")
    task = blocks.saved_task(model, config, *_GENERATORS, "Model", "ForAudioClassification")
    if task == "ForAudioClassification":
        _audio_classifier(model, config.with_values(num_hidden_layers=config.depth("encoder_layers")))
        return
    model = blocks.text_geometry(model, config)
    body = model if task == "Model" else model / "model"
    frames = Span(tokens=config.size("max_source_positions"))  # audio is padded to 30 seconds
    _decoder_layers(body / "decoder", config, frames, key_bias=False)
    _tokens(body / "decoder.embed_tokens", config)
    _positions(body / "decoder", config.size("max_position_embeddings"))
    body.norm("decoder.layer_norm", bias=True)
    if task != "ForCausalLM":
        _audio_encoder(body / "encoder", config)
    if task in _GENERATORS:
        blocks.language_head(model, config, "proj_out")


def _bart(config: Config, model: Module) -> list[Module]:
    """Returns the decoder, and the encoder if there is one."""
    config = _respelled(config)
    task = blocks.saved_task(model, config, *_GENERATORS, "Model", "ForSequenceClassification", "ForQuestionAnswering")
    model, tied = blocks.text_geometry(model, config), config.flag("tie_word_embeddings")
    body = model if task == "Model" else model / "model"
    _decoder_layers(body / "decoder", config, Span(), key_bias=True)
    stacks = [body / "decoder"]
    if task != "ForCausalLM":
        _encoder_layers(body / "encoder", config, key_bias=True)
        _tokens(body / "shared", config)
        stacks.append(body / "encoder")
    for stack in stacks:
        _positions(stack, config.size("max_position_embeddings") + POSITION_OFFSET)
        stack.norm("layernorm_embedding", bias=True)
        if task == "ForCausalLM" or not tied:
            _tokens(stack / "embed_tokens", config)
    if task in _GENERATORS:
        blocks.language_head(model, config)
    if task == "ForSequenceClassification":
        model.linear("classification_head.dense", model.width, model.width, bias=True)
    blocks.classifier_head(model, config, task, name="classification_head.out_proj")
    return stacks


def _audio_encoder(encoder: Module, config: Config) -> None:
    encoder.convolution("conv1", encoder.width, config.size("num_mel_bins"), 3, bias=True)
    encoder.convolution("conv2", encoder.width, encoder.width, 3, bias=True)
    _positions(encoder, config.size("max_source_positions"))
    _encoder_layers(encoder, config, key_bias=False)
    encoder.norm("layer_norm", bias=True)


def _audio_classifier(model: Module, config: Config) -> None:
    model, projected = blocks.text_geometry(model, config), config.size("classifier_proj_size", 256)
    _audio_encoder(model / "encoder", config)
    if config.flag("use_weighted_layer_sum"):
        model.tensor("layer_weights", config.depth("encoder_layers") + 1)
    model.linear("projector", projected, model.width, bias=True)
    blocks.classifier_head(model.within(width=projected), config, "ForSequenceClassification")


def _respelled(config: Config) -> Config:
    """These files' own `num_hidden_layers` counts the encoder's layers."""
    config = config.with_overrides(encoder_layers="num_hidden_layers", encoder_attention_heads="num_attention_heads")
    return config.with_values(num_hidden_layers=None).with_aliases(
        hidden_size="d_model", num_hidden_layers="decoder_layers"
    )


def _encoder_layers(encoder: Module, config: Config, *, key_bias: bool) -> None:
    heads = Heads.sharing_width(config, "encoder_attention_heads")
    for layer in encoder.layers("layers", config.depth("encoder_layers")):
        _layer(layer, heads, config.size("encoder_ffn_dim"), None, key_bias)


def _decoder_layers(decoder: Module, config: Config, encoded: Span, *, key_bias: bool) -> None:
    heads = Heads.sharing_width(config, "decoder_attention_heads")
    for layer in decoder.layers("layers", config.depth("num_hidden_layers")):
        _layer(layer, heads, config.size("decoder_ffn_dim"), Span(), key_bias)
        layer.norm("encoder_attn_layer_norm", bias=True)
        cross = layer / "encoder_attn"
        blocks.attention(
            cross, heads, names=PROJECTIONS, bias=True, key_bias=key_bias, span=encoded, kind=CacheKind.CROSS
        )


def _layer(layer: Module, heads: Heads, mlp_width: int, span: Span | None, key_bias: bool) -> None:
    layer.norm("self_attn_layer_norm", "final_layer_norm", bias=True)
    blocks.attention(layer / "self_attn", heads, names=PROJECTIONS, bias=True, key_bias=key_bias, span=span)
    blocks.mlp(layer, mlp_width, names=("fc1", "fc2"), bias=True)


def _tokens(at: Module, config: Config) -> None:
    at.tensor("weight", config.size("vocab_size"), at.width, role=Role.EMBEDDING)


def _positions(stack: Module, count: int) -> None:
    stack.tensor("embed_positions.weight", count, stack.width, role=Role.POSITION_EMBEDDING)
