"""These pass with or without the plugins of the text models. Tower sizes are transformers'."""

import json

import pytest

import modelsizer
from modelsizer.plugin import Basis, ConfigError

SO400M = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
CLIP_L = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16}
GEMMA3_TOWER = SO400M | {"image_size": 896, "patch_size": 14, "vision_use_head": False}
LLAVA_TOWER = CLIP_L | {"image_size": 336, "patch_size": 14}


@pytest.fixture
def size(tmp_path):
    def size(model_type, vision=None, *, width=4096, top=None, processor=None, **options):
        config = {"model_type": model_type, "text_config": {"hidden_size": width}, "vision_config": vision}
        (tmp_path / "config.json").write_text(json.dumps(config | (top or {})))
        if processor is not None:
            (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
        return modelsizer.size(tmp_path, **options)

    return size


@pytest.mark.parametrize(
    ("model_type", "vision", "width", "parameters"),
    [
        ("gemma3", GEMMA3_TOWER, 2560, 419_816_304),
        ("gemma3n", None, 2048, 298_587_456),
        ("llava", LLAVA_TOWER, 4096, 324_487_168),
        ("mistral3", None, 5120, 438_958_080),
        ("mllama", {"image_size": 560}, 4096, 895_028_755),
        ("muse_glimmer", None, 6656, 1_921_845_760),
    ],
)
def test_towers(size, model_type, vision, width, parameters):
    assert size(model_type, vision, width=width).parameters.vision == parameters


def test_gemma3n_with_another_timm_model_has_an_unknown_vision_tower(size):
    answer = size("gemma3n", {"architecture": "mobilenetv5_base"}, width=2048)
    assert (answer.parameters.other, answer.parameters.vision, answer.parameters.total) == (684_694_048, None, None)
    assert any("mobilenetv5" in reason for reason in answer.unknown)
    assert answer.media.visual_tokens == 256


def test_a_strange_tower_is_unknown(size):
    answer = size("llava", {"model_type": "dinov2"})
    assert (answer.parameters.vision, answer.media) == (None, None)
    assert any("dinov2" in reason for reason in answer.unknown)


def test_llavas_own_layout_is_unknown(size):
    answer = size("llava", top={"text_config": None, "hidden_size": 4096, "mm_vision_tower": "openai/clip"})
    assert answer.parameters.total is None


def test_gemma4_may_have_no_towers(size):
    answer = size("gemma4")
    assert (answer.parameters.vision, answer.parameters.other, answer.media) == (0, 0, None)


def test_cross_attention_caches_the_tiles_and_not_the_context(size):
    answer = size("mllama", {"image_size": 560}, image_size="500x1000", text_tokens=99)
    assert (answer.media.visual_tokens, answer.media.cross_tokens, answer.cache.context_tokens) == (0, 2 * 1601, 100)
    assert answer.cache.cross_bytes == 2 * 1601 * 8 * (2 * 8 * 128) * 2
    assert answer.cache.kv_bytes == 100 * 32 * (2 * 8 * 128) * 2


def test_tokens_are_exact_only_with_the_processors_file(size):
    assert size("gemma3", GEMMA3_TOWER).media.basis is Basis.ESTIMATED
    assert size("gemma3", GEMMA3_TOWER, processor={}).media.basis is Basis.EXACT


def test_onevision_tiles_only_a_lone_image(size):
    assert size("llava_onevision", image_size="384x384").media.visual_tokens == 729 + 27 * 28
    assert size("llava_onevision", image_size="384x384", images=2).media.visual_tokens == 729 + 1


@pytest.mark.parametrize(("is_split", "tokens"), [(False, (64, 2)), (True, (320, 6))])
def test_idefics2_may_split_an_image_in_four(size, is_split, tokens):
    media = size("idefics2", processor={"do_image_splitting": is_split}).media
    assert (media.visual_tokens, media.wrapper_tokens) == tokens


@pytest.mark.parametrize(("image_token", "markers"), [(49190, 16 * 2 + 4 + 3), (128257, None)])
def test_tile_tags_are_counted_only_for_a_known_tokenizer(size, image_token, markers):
    assert size("idefics3", top={"image_token_id": image_token}).media.wrapper_tokens == markers


@pytest.mark.parametrize(
    ("options", "images", "warning"), [({"frames": 4, "images": 2}, 8, "no video"), ({"max_pixels": 99}, 1, "nothing")]
)
@pytest.mark.parametrize("model_type", ["gemma3", "idefics3", "llama4", "llava", "llava_next", "mistral3", "mllama"])
def test_what_a_processor_lacks_is_warned_of(size, model_type, options, images, warning):
    answer = size(model_type, **options)
    assert (answer.media, answer.media_count) == (size(model_type).media, images)
    assert any(warning in text for text in answer.warnings)


@pytest.mark.parametrize(
    ("model_type", "key", "value"),
    [
        ("internvl", "max_patches", 10**9),
        ("llava_next", "image_grid_pinpoints", [[336, 0]]),
        ("llava_next", "image_grid_pinpoints", "336x672"),
        ("gemma4", "max_soft_tokens", 100),
    ],
)
def test_an_impossible_setting_is_named(size, model_type, key, value):
    with pytest.raises(ConfigError, match=rf"preprocessor_config\.json: {key}"):
        size(model_type, {}, processor={key: value})
