"""Gemma 3n. Its config describes the audio tower, but only names the vision tower."""

from modelsizer.plugin import Config, Media, Module, Part, Processor, Role, VisualTokens, family
from modelsizer_multimodal import mobilenet
from modelsizer_multimodal.conformer import gemma3n_audio
from modelsizer_multimodal.gemma3 import pooled_tokens
from modelsizer_multimodal.text import fixed_text_config


@family(
    tie_word_embeddings=True,
    vision_config={"architecture": mobilenet.NAME, "hidden_size": 2048, "vocab_size": 128},
    audio_config={
        "hidden_size": 1536,
        "vocab_size": 128,
        "input_feat_size": 128,
        "conf_num_attention_heads": 8,
        "conf_num_hidden_layers": 12,
        "conf_conv_kernel_size": 5,
        "sscp_conv_channel_size": (128, 32),
        "sscp_conv_kernel_size": ((3, 3), (3, 3)),
        "sscp_conv_stride_size": ((2, 2), (2, 2)),
    },
)
def _gemma3n(config: Config, model: Module) -> None:
    text_width = model.include(fixed_text_config(config, "gemma3n_text"), body="model.language_model")
    vision, audio = config.child("vision_config"), config.child("audio_config")
    seeing = (model / "model").within(width=vision.size("hidden_size"), part=Part.VISION)
    if vision.text("architecture") == mobilenet.NAME and not vision.get("model_args"):
        mobilenet.mobilenet(seeing / "vision_tower.timm_model")
    else:
        seeing.unknown(
            f"The vision tower is a timm model, {vision.text('architecture')[:40]!r}, and not the one published with "
            "Gemma 3n. `modelsizer inspect` lists its stored tensors."
        )
    _embedder(seeing / "embed_vision", vision, text_width)
    hearing = (model / "model").within(width=audio.size("hidden_size"), part=Part.OTHER)
    gemma3n_audio(hearing / "audio_tower", audio)
    _embedder(hearing / "embed_audio", audio, text_width)


def _embedder(at: Module, tower: Config, text_width: int) -> None:
    at.tensor("embedding.weight", tower.size("vocab_size"), at.width, role=Role.POSITION_EMBEDDING)
    at.norm("hard_embedding_norm", "soft_embedding_norm")
    at.linear("embedding_projection", text_width, at.width)


def _tokens(config: Config, processor: Processor, media: Media) -> VisualTokens:
    return pooled_tokens(processor, media, tokens=config.size("vision_soft_tokens_per_image", 256), side_pixels=768)


gemma3n = _gemma3n.with_visual_tokens(_tokens)
