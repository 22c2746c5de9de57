"""LLaVA and its successors, and Mistral 3: a borrowed tower, a projector and any text model."""

from modelsizer.plugin import Config, Module, Part, blocks, family
from modelsizer_multimodal import llava_tokens
from modelsizer_multimodal.llava_towers import llava_tower, mistral3_tower, onevision_tower
from modelsizer_multimodal.text import open_text_config
from modelsizer_multimodal.towers import borrowed_tower


@family(multimodal_projector_bias=True)
def _llava(config: Config, model: Module) -> None:
    _wrap(config, model, open_text_config(config, "llama", either_ties=True), llava_tower(config))


@family(multimodal_projector_bias=True, tie_word_embeddings=False)
def _llava_next(config: Config, model: Module) -> None:
    _wrap(config, model, open_text_config(config, "llama"), llava_tower(config), newline=True)


@family(multimodal_projector_bias=True, spatial_pool_stride=2)
def _llava_next_video(config: Config, model: Module) -> None:
    seeing = _wrap(
        config, model, open_text_config(config, "llama", either_ties=True), llava_tower(config), newline=True
    )
    if seeing and config.get("spatial_pool_mode") == "conv":
        outputs, stride = config.size("spatial_pool_out_channels", seeing.width), config.size("spatial_pool_stride")
        seeing.convolution("vision_resampler.pool", outputs, seeing.width, stride, stride, bias=True)


@family(multimodal_projector_bias=True, vision_feature_select_strategy="full")
def _llava_onevision(config: Config, model: Module) -> None:
    _wrap(config, model, open_text_config(config, "qwen2", either_ties=True), onevision_tower(config), newline=True)


@family(spatial_merge_size=2)
def _mistral3(config: Config, model: Module) -> None:
    # No default for tying: Mistral Small 3.1 states none and has a head of its own, though transformers would tie it.
    if seeing := _wrap(config, model, open_text_config(config, "mistral"), mistral3_tower(config)):
        projector, merged = seeing / "multi_modal_projector", seeing.width * config.size("spatial_merge_size") ** 2
        projector.norm("norm")
        projector.linear("patch_merger.merging_layer", seeing.width, merged)


def _wrap(config: Config, model: Module, text: Config, vision: Config, *, newline: bool = False) -> Module | None:
    """Returns the vision part, if its tower is known. The `newline` is a learnt feature that ends a row."""
    text_width = (model / "language_model").include(text)
    if not (width := borrowed_tower(model / "vision_tower", vision)):
        return None
    seeing, taps = model.within(width=width, part=Part.VISION), config.get("vision_feature_layer")
    features = width * (len(taps) if isinstance(taps, list) else 1)
    bias = config.flag("multimodal_projector_bias")
    blocks.projector(seeing / "multi_modal_projector", features, text_width, text_width, bias=bias)
    if newline:
        seeing.tensor("image_newline", text_width)
    return seeing


llava = _llava.with_visual_tokens(llava_tokens.llava)
llava_next = _llava_next.with_visual_tokens(llava_tokens.llava_next)
llava_next_video = _llava_next_video.with_visual_tokens(llava_tokens.llava_next_video)
llava_onevision = _llava_onevision.with_visual_tokens(llava_tokens.llava_onevision)
mistral3 = _mistral3.with_visual_tokens(llava_tokens.mistral3)
