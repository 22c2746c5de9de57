"""Published models, written as their differences from the defaults. Totals are the Hub's, less stored buffers."""

import json

import pytest

import modelsizer
from modelsizer.plugin import CacheKind, Config, ConfigError, Part, Role, Split, UnknownError
from modelsizer_dense.bart import whisper
from modelsizer_dense.bert import bert, roberta
from modelsizer_dense.gemma4 import gemma4_text
from modelsizer_dense.llama import llama
from modelsizer_dense.neox import falcon
from modelsizer_dense.olmo import exaone4
from modelsizer_dense.phi import phi3

CONTEXT = 32_768
QWEN3_8B = {"intermediate_size": 12288, "num_hidden_layers": 36, "num_key_value_heads": 8}
GEMMA_2_9B = {
    "hidden_size": 3584,
    "intermediate_size": 14336,
    "num_hidden_layers": 42,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
}
FLAN_T5_SMALL = {
    "d_ff": 1024,
    "num_layers": 8,
    "num_heads": 6,
    "feed_forward_proj": "gated-gelu",
    "tie_word_embeddings": False,
}
MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}


def weights(family, **values):
    return {weight.name: weight for weight in family.param_count(Config(values), None).weights}


@pytest.mark.parametrize(
    ("model_type", "values", "total", "kv_elements"),
    [
        ("llama", {}, 6_738_415_616, 32 * 8192 * CONTEXT),
        ("mistral", {}, 7_241_732_096, 32 * 2048 * 4096),
        ("qwen3", QWEN3_8B, 8_190_735_360, 36 * 2048 * CONTEXT),
        ("gemma2", GEMMA_2_9B, 9_241_705_984, 21 * 4096 * (CONTEXT + 4096)),
        ("phi3", {"sliding_window": 2047}, 3_821_079_552, 32 * 6144 * 2047),
        ("falcon", {}, 6_921_720_704, 32 * 128 * CONTEXT),
        ("gpt2", {}, 124_439_808, 12 * 1536 * CONTEXT),
        ("bert", MINILM, 22_713_216, 0),
        ("t5", FLAN_T5_SMALL, 76_961_152, 8 * 768 * CONTEXT),
        ("bart", {}, 406_291_456, 12 * 2048 * CONTEXT),
        ("whisper", {}, 37_760_640, 4 * 768 * CONTEXT),
    ],
)
def test_published_model(tmp_path, model_type, values, total, kv_elements):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type, **values}))
    size = modelsizer.size(tmp_path, context=CONTEXT)
    assert (size.parameters.total, size.cache.kv_bytes) == (total, 2 * kv_elements)


def test_fused_projections_have_fused_roles():
    found = weights(phi3, num_key_value_heads=8)
    qkv, gate_up = found["model.layers.0.self_attn.qkv_proj.weight"], found["model.layers.0.mlp.gate_up_proj.weight"]
    assert (qkv.role, qkv.split, qkv.shape) == (Role.QKV, Split.QKV, ((32 + 2 * 8) * 96, 3072))
    assert (gate_up.role, gate_up.split, gate_up.shape) == (Role.GATE_UP, Split.OUTPUT, (2 * 8192, 3072))


def test_layers_that_share_a_cache_keep_none_and_leave_their_projections_unused():
    values = {"num_hidden_layers": 12, "num_kv_shared_layers": 2}
    unused = {name for name, weight in weights(gemma4_text, **values).items() if weight.part is Part.UNUSED}
    names = ("k_proj", "v_proj", "k_norm")
    assert unused == {f"model.layers.{index}.self_attn.{name}.weight" for index in (10, 11) for name in names}
    assert [cache.layer for cache in gemma4_text.kv_per_token(Config(values), None)] == list(range(10))


def test_whisper_attends_to_a_fixed_length_of_audio():
    crosses = [cache for cache in whisper.kv_per_token(Config({}), None) if cache.kind is CacheKind.CROSS]
    assert [cache.span.tokens for cache in crosses] == [1500] * 4


def test_exaone_reads_its_pattern_of_letters():
    caches = exaone4.kv_per_token(Config({"num_hidden_layers": 4, "sliding_window_pattern": "LLG"}), None)
    assert [cache.span.tokens for cache in caches] == [4096, 4096, None, 4096]


def test_roberta_s_limit_leaves_out_the_positions_of_padding():
    assert roberta.param_count(Config({"max_position_embeddings": 514}), None).geometry.max_context == 512


def test_an_unfamiliar_class_is_counted_with_a_warning():
    architecture = llama.param_count(Config({"architectures": ["LlamaForRewardModel"]}), None)
    assert any("LlamaForRewardModel" in warning for warning in architecture.warnings)
    assert Role.HEAD not in {weight.role for weight in architecture.weights}


@pytest.mark.parametrize(
    ("family", "values"),
    [
        (llama, {"num_key_value_heads": 5}),
        (llama, {"layer_types": ["full_attention"]}),
        (llama, {"partial_rotary_factor": -1}),
        (bert, {"num_attention_heads": 7}),
        (falcon, {"num_kv_heads": 8, "new_decoder_architecture": True}),
        (gemma4_text, {"num_kv_shared_layers": 31}),
        (gemma4_text, {"top_k_experts": 9, "num_experts": 8, "enable_moe_block": True}),
        (whisper, {"d_model": 0}),
    ],
)
def test_an_impossible_value_names_its_field(family, values):
    with pytest.raises(ConfigError, match=next(iter(values))):
        weights(family, **values)


@pytest.mark.parametrize(
    ("family", "values"),
    [
        (llama, {"per_layer_config": {"3": {"intermediate_size": 64}}}),
        (llama, {"layer_types": ["linear_attention"] * 32}),
        (bert, {"position_embedding_type": "alibi"}),
    ],
)
def test_a_structure_that_the_family_lacks_is_unknown(family, values):
    with pytest.raises(UnknownError, match=next(iter(values))):
        weights(family, **values)
