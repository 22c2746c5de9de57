"""Qwen2-VL and Qwen2.5-VL: Qwen2 with a tower that takes any size."""

from modelsizer.plugin import Config, Module, blocks, family
from modelsizer_qwen_vl import tokens
from modelsizer_qwen_vl.tower import merged_width, patch_tower, vision_config

_TOWER = {"num_hidden_layers": 32, "hidden_size": 3584, "patch_size": 14}


@family(
    vocab_size=152064,
    hidden_size=8192,
    intermediate_size=29568,
    num_hidden_layers=80,
    num_attention_heads=64,
    num_key_value_heads=8,
    max_window_layers=80,
)
def qwen2_vl_text(config: Config, model: Module) -> None:
    model.include(config.with_values(model_type="qwen2", head_dim=None))


@family(vision_config={**_TOWER, "embed_dim": 1280, "mlp_ratio": 4})
def _qwen2_vl(config: Config, model: Module) -> None:
    qwen2_vl_text(blocks.text_config(config, "qwen2", either_ties=True), model)
    vision = vision_config(config)
    tower, layers = patch_tower(model / "visual", vision, bias=False, width=vision.size("embed_dim"))
    mlp_width = int(tower.width * vision.number("mlp_ratio"))
    if mlp_width < 1:
        raise vision.error("mlp_ratio", "must be positive")
    for layer in layers:
        _layer(layer, mlp_width, ("mlp.fc1", "mlp.fc2"), norm_bias=True)
    _merger(tower / "merger", vision, vision.size("hidden_size"), norm_bias=True)  # here the width given out


@family(vision_config={**_TOWER, "intermediate_size": 3420, "out_hidden_size": 3584})
def _qwen2_5_vl(config: Config, model: Module) -> None:
    qwen2_vl_text(blocks.text_config(config, "qwen2", either_ties=True), model)
    vision = vision_config(config)
    tower, layers = patch_tower(model / "visual", vision, bias=False)
    gated = ("mlp.gate_proj", "mlp.up_proj", "mlp.down_proj")
    for layer in layers:
        _layer(layer, vision.size("intermediate_size"), gated, norm_bias=False)
    _merger(tower / "merger", vision, vision.size("out_hidden_size"), norm_bias=False)


def _layer(layer: Module, mlp_width: int, mlp_names: tuple[str, ...], *, norm_bias: bool) -> None:
    layer.norm("norm1", "norm2", bias=norm_bias)
    blocks.tower_attention(layer / "attn", ("qkv", "proj"))
    blocks.mlp(layer, mlp_width, names=mlp_names, bias=True)


def _merger(at: Module, vision: Config, outputs: int, *, norm_bias: bool) -> None:
    merged = merged_width(at, vision)
    at.norm("ln_q", bias=norm_bias)
    blocks.projector(at, merged, merged, outputs, names=("mlp.0", "mlp.2"))


qwen2_vl = _qwen2_vl.with_visual_tokens(tokens.qwen2)
qwen2_5_vl = _qwen2_5_vl.with_visual_tokens(tokens.qwen2)
