"""These pass with or without the plugins of the text models. Tower sizes are transformers'."""

import json

import pytest

import modelsizer
from modelsizer.plugin import Basis, ConfigError, SettingsError, Tower

QWEN2_VL_7B = {"model_type": "qwen2_vl", "hidden_size": 3584, "num_attention_heads": 28, "num_key_value_heads": 4}
QWEN3_VL_32B = {"model_type": "qwen3_vl", "text_config": {"hidden_size": 5120}}
QWEN3_VL_32B["vision_config"] = {"out_hidden_size": 5120}


@pytest.fixture
def size(tmp_path):
    def size(config, files=None, **options):
        for name, values in {"config": config, **(files or {})}.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(values))
        return modelsizer.size(tmp_path, **options)

    return size


def test_towers(size):
    assert size(QWEN2_VL_7B).parameters.vision == 675_759_104
    answer = size(QWEN3_VL_32B)
    assert answer.parameters.vision == 595_266_800
    assert answer.geometry.vision == Tower(layers=27, hidden_size=1152, heads=16, patch_size=16)


def test_a_missing_tower_config_is_reported(size):
    assert any("no vision_config" in warning for warning in size(QWEN2_VL_7B).warnings)


def test_without_processor_files_the_tokens_are_an_estimate(size):
    media = size(QWEN3_VL_32B, image_size="2160x3840").media
    assert (media.visual_tokens, media.wrapper_tokens, media.basis) == (68 * 120, 2, Basis.ESTIMATED)


def test_pixel_keys_win_over_size(size):
    settings = {"size": {"shortest_edge": 3136, "longest_edge": 10**8}, "max_pixels": 400 * 28**2}
    media = size(QWEN2_VL_7B, {"preprocessor_config": settings}).media
    assert (media.height, media.width, media.visual_tokens, media.basis) == (560, 560, 400, Basis.EXACT)


def test_the_costliest_size_obeys_max_pixels(size):
    assert size(QWEN3_VL_32B, max_pixels=1024 * 32**2).media.visual_tokens == 1024


def test_a_video_has_one_budget_in_a_file_of_its_own(size):
    video = {"size": {"shortest_edge": 4096, "longest_edge": 8 * 900 * 32**2}}
    media = size(QWEN3_VL_32B, {"preprocessor_config": {}, "video_preprocessor_config": video}, frames=7).media
    assert (media.visual_tokens, media.wrapper_tokens) == (4 * 900, None)


def test_a_cap_on_each_frame(size):
    video = {"size": {"shortest_edge": 4096, "longest_edge": 10**8}, "cap_pixels_per_frame": True}
    assert size(QWEN3_VL_32B, {"video_preprocessor_config": video}, frames=4).media.visual_tokens == 2 * 768


def test_a_strip_is_refused(size):
    with pytest.raises(SettingsError, match="aspect ratio over 200"):
        size(QWEN2_VL_7B, image_size="20x4100")


def test_a_processor_that_does_not_resize_is_unknown(size):
    answer = size(QWEN2_VL_7B, {"preprocessor_config": {"do_resize": False}}, image_size="280x280")
    assert answer.media is None
    assert any("do_resize" in reason for reason in answer.unknown)


def test_an_impossible_value_is_named_as_the_file_spells_it(size):
    with pytest.raises(ConfigError, match=r"vision_config\.depth is -1"):
        size(QWEN2_VL_7B | {"vision_config": {"depth": -1}})
