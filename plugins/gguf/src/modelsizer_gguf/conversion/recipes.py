"""What the converter makes of each family, by the text model's `model_type`."""

from collections.abc import Mapping

import attrs

from modelsizer.plugin import Geometry, Role


@attrs.frozen
class Recipe:
    architecture: str
    keeps_draft: bool = False
    halved: tuple[Role, ...] = (Role.EXPERT_GATE_UP, Role.SHARED_GATE_UP)
    """The fused gate-and-up tensors that it stores apart."""
    splits_latent: bool = True
    """It stores `kv_b` as a key part and a value part, so that the cache can stay latent."""
    renamed: Mapping[str, str] = attrs.field(factory=dict)
    """Tensor names that are not the usual ones, by the end of the checkpoint's name."""


# The families that differ from their GGUF architecture in name at most.
_PLAIN = {
    "llama": "llama mistral ministral mixtral",
    "mistral3": "ministral3",
    "qwen2vl": "qwen2_vl qwen2_vl_text qwen2_5_vl qwen2_5_vl_text qwen2_5_omni_text",
    "qwen3vl": "qwen3_vl_text",
    "qwen3vlmoe": "qwen3_vl_moe_text qwen3_omni_moe_text",
    "qwen2moe": "qwen2_moe",
    "qwen3moe": "qwen3_moe",
    "gemma3": "gemma3_text",
    "gemma3n": "gemma3n_text",
    "llama4": "llama4_text",
    "command-r": "cohere",
    "chatglm": "glm",
    "falcon": "falcon RefinedWeb RefinedWebModel",
    "starcoder": "gpt_bigcode",
    "gptneox": "gpt_neox",
    "phi2": "phi",
    "olmo2": "olmo2 olmo3",
    "bert": "bert roberta xlm-roberta camembert distilbert",
    "modern-bert": "modernbert",
    "granitemoe": "granitemoe granitemoeshared",
    "hunyuan-dense": "hunyuan_v1_dense",
    "hunyuan-moe": "hunyuan hunyuan_v1_moe",
    "ernie4_5-moe": "ernie4_5_moe",
    "minimax-m2": "minimax_m2",
    "deepseek2": "deepseek_v2 deepseek_v3 kimi_k2 glm4_moe_lite youtu",
    "mamba": "mamba falcon_mamba",
    "falcon-h1": "falcon_h1",
}
_SAME_NAME = """
    apertus arcee bloom cohere2 dots1 ernie4_5 exaone exaone4 gemma gemma2 gpt2 granite jamba mamba2 minicpm
    mistral4 mpt nemotron nemotron_h olmo olmoe phi3 phimoe qwen2 qwen3 smollm3 stablelm starcoder2
"""
_POST_NORM = {"post_attention_layernorm": "post_attention_norm"}
_LFM2 = {
    "conv.conv": "shortconv.conv",
    "conv.in_proj": "shortconv.in_proj",
    "conv.out_proj": "shortconv.out_proj",
    "embedding_norm": "token_embd_norm",
}
_KIMI_DELTA = {
    **{f"{letter}_proj": f"attn_{letter}" for letter in "qkv"},
    **{f"{letter}_conv1d": f"ssm_conv1d_{letter}" for letter in "qkv"},
    **{f"{name}_proj": f"ssm_{name}" for name in ("f_a", "f_b", "g_a", "g_b")},
    **{"b_proj": "ssm_beta", "o_norm": "ssm_norm", "o_proj": "attn_output"},
}
RECIPES = {
    **{model_type: Recipe(name) for name, model_types in _PLAIN.items() for model_type in model_types.split()},
    **{name: Recipe(name) for name in _SAME_NAME.split()},
    **dict.fromkeys(("gemma4_text", "gemma4_unified_text"), Recipe("gemma4", halved=())),
    **dict.fromkeys(("glm4", "glm4v_text"), Recipe("glm4", keeps_draft=True)),
    **dict.fromkeys(("glm4_moe", "glm4v_moe_text"), Recipe("glm4moe", keeps_draft=True, renamed=_POST_NORM)),
    **dict.fromkeys(
        ("bamba", "granitemoehybrid"),
        Recipe("granitehybrid", halved=(Role.GATE_UP, Role.EXPERT_GATE_UP, Role.SHARED_GATE_UP)),
    ),
    "glm_moe_dsa": Recipe("glm-dsa", keeps_draft=True),
    "gpt_oss": Recipe("gpt-oss", renamed=_POST_NORM),
    "kimi_linear": Recipe("kimi-linear", renamed=_KIMI_DELTA),
    "lfm2": Recipe("lfm2", renamed=_LFM2),
    "lfm2_moe": Recipe("lfm2moe", renamed=_LFM2),
    "mimo_v2_flash": Recipe("mimo2", keeps_draft=True),
    "minicpm3": Recipe("minicpm3", splits_latent=False),
    "qwen3_next": Recipe("qwen3next", renamed=_POST_NORM),
    "qwen3_5_text": Recipe("qwen35", keeps_draft=True, renamed=_POST_NORM),
    "qwen3_5_moe_text": Recipe("qwen35moe", keeps_draft=True, renamed=_POST_NORM),
    "seed_oss": Recipe("seed_oss", renamed=_POST_NORM),
}


def find_recipe(geometry: Geometry) -> Recipe | None:
    recipe = RECIPES.get(geometry.model_type or "")
    if recipe and recipe.architecture == "nemotron_h" and geometry.experts:
        return attrs.evolve(recipe, architecture="nemotron_h_moe")
    return recipe
