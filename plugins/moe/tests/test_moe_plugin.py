"""Published models, written as their differences from the defaults. Totals are the Hub's, less scales and buffers."""

import json

import pytest

import modelsizer
from modelsizer.plugin import Config, ConfigError, Role, Split, UnknownError
from modelsizer_moe.gpt_oss import gpt_oss
from modelsizer_moe.hunyuan import hunyuan, hunyuan_v1_moe
from modelsizer_moe.mimo import mimo_v2_flash
from modelsizer_moe.mixtral import mixtral

CONTEXT = 32_768
GPT_OSS_20B = {"num_hidden_layers": 24, "num_local_experts": 32}
QWEN3_30B = {"num_hidden_layers": 48, "head_dim": 128}
GLM_4_5_AIR = {"head_dim": 128, "attention_bias": True, "num_nextn_predict_layers": 1}


@pytest.fixture
def size(tmp_path):
    def of(model_type, **values):
        (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type, **values}))
        return modelsizer.size(tmp_path, context=CONTEXT)

    return of


def weights(family, **values):
    return {weight.name: weight for weight in family.param_count(Config(values), None).weights}


@pytest.mark.parametrize(
    ("model_type", "values", "total", "kv_elements"),
    [
        ("mixtral", {}, 46_702_792_704, 32 * 2048 * CONTEXT),
        ("qwen2_moe", {}, 14_315_784_192, 24 * 4096 * CONTEXT),
        ("qwen3_moe", QWEN3_30B, 30_532_122_624, 48 * 1024 * CONTEXT),
        ("gpt_oss", GPT_OSS_20B, 20_914_757_184, 12 * 1024 * (CONTEXT + 128)),
        ("minimax_m2", {}, 228_689_748_992, 62 * 2048 * CONTEXT),
        ("olmoe", {"intermediate_size": 1024}, 6_919_161_856, 16 * 4096 * CONTEXT),
    ],
)
def test_published_model(size, model_type, values, total, kv_elements):
    answer = size(model_type, **values)
    assert (answer.parameters.total, answer.cache.kv_bytes) == (total, 2 * kv_elements)


@pytest.mark.parametrize(
    ("model_type", "values", "stored", "router_biases"),
    [
        ("glm4_moe", GLM_4_5_AIR, 110_468_824_832, 45 * 128),
        ("hy_v3", {"num_nextn_predict_layers": 1}, 298_786_155_776, 79 * 192),
    ],
)
def test_draft_layers_make_up_the_stored_total(size, model_type, values, stored, router_biases):
    parameters = size(model_type, **values).parameters
    assert parameters.total + parameters.draft + router_biases == stored


def test_a_token_uses_only_its_experts(size):
    parameters, expert = size("mixtral").parameters, 3 * 4096 * 14336
    assert parameters.routed_experts == 32 * 8 * expert
    assert parameters.total - parameters.active == 32 * 6 * expert


def test_mixtral_s_numbered_projections_have_their_roles():
    found = weights(mixtral)
    roles = [found[f"model.layers.0.block_sparse_moe.experts.*.w{number}.weight"].role for number in (1, 2, 3)]
    assert roles == [Role.EXPERT_GATE, Role.EXPERT_DOWN, Role.EXPERT_UP]


def test_an_expert_s_output_bias_is_not_split():
    found = weights(gpt_oss)
    names = ("gate_up_proj", "gate_up_proj_bias", "down_proj", "down_proj_bias")
    splits = [found[f"model.layers.0.mlp.experts.{name}"].split for name in names]
    assert splits == [Split.OUTPUT, Split.OUTPUT, Split.INPUT, Split.COPY]


def test_mimo_obeys_its_publisher_s_lists():
    values = {
        "num_hidden_layers": 2,
        "sliding_window_size": 128,
        "hybrid_layer_pattern": [1, 0],
        "moe_layer_freq": [1, 0],
    }
    caches = mimo_v2_flash.kv_per_token(Config(values), None)
    assert [(cache.heads, cache.span.tokens) for cache in caches] == [(8, 128), (4, None)]
    assert {weight.layer for weight in weights(mimo_v2_flash, **values).values() if weight.role is Role.ROUTER} == {0}


@pytest.mark.parametrize(
    ("model_type", "key", "usual", "changed"),
    [("mimo_v2_flash", "swa_head_dim", 192, 64), ("hunyuan_v1_moe", "num_shared_expert", [1] * 32, [1, 2] * 16)],
)
def test_a_key_that_transformers_ignores_is_reported(size, model_type, key, usual, changed):
    assert not any(key in warning for warning in size(model_type, **{key: usual}).warnings)
    assert any(key in warning for warning in size(model_type, **{key: changed}).warnings)


@pytest.mark.parametrize(
    ("family", "values"),
    [(mixtral, {"num_experts_per_tok": 9}), (mixtral, {"num_experts": 0}), (hunyuan_v1_moe, {"moe_topk": [1]})],
)
def test_an_impossible_value_names_its_field(family, values):
    with pytest.raises(ConfigError, match=f"{next(iter(values))} is"):
        weights(family, **values)


def test_cross_layer_attention_is_unknown():
    with pytest.raises(UnknownError, match="use_cla"):
        weights(hunyuan, num_experts=16, use_cla=True)
