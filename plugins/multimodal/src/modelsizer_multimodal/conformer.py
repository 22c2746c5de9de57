"""The audio towers of Gemma 3n and Gemma 4: two convolutions that shorten the input, then conformer layers."""

from modelsizer.plugin import Config, Module
from modelsizer_multimodal.settings import pair, pairs


def gemma3n_audio(tower: Module, audio: Config) -> None:
    _gemma3n_subsampling(tower / "subsample_conv_projection", audio)
    width, heads = tower.width, audio.size("conf_num_attention_heads")
    head_dim = width // heads
    for layer in tower.layers("conformer", audio.depth("conf_num_hidden_layers")):
        layer.norm("norm", "attention.pre_attn_norm", "attention.post_norm")
        for name in ("q_proj", "k_proj", "v_proj", "relative_position_embedding.pos_proj"):
            layer.linear(f"attention.attn.{name}", heads * head_dim, width)
        layer.tensor("attention.attn.per_dim_scale", head_dim)
        layer.linear("attention.post", width, width)
        _light_convolution(layer / "lconv1d", audio.size("conf_conv_kernel_size"), "")
        for name in ("ffw_layer_start", "ffw_layer_end"):
            _feed_forward(layer / name, "")


def gemma4_audio(tower: Module, audio: Config) -> None:
    """Most linear layers sit in a wrapper that clips their values, so their names end in `.linear`."""
    subsampling, (first, second) = tower / "subsample_conv_projection", pair(audio, "subsampling_conv_channels")
    _subsampling_step(subsampling / "layer0", first, 1, 3, 3)
    _subsampling_step(subsampling / "layer1", second, first, 3, 3)
    subsampling.linear("input_proj_linear", tower.width, first // 4 * second)
    width, heads = tower.width, audio.size("num_attention_heads")
    head_dim = width // heads
    for layer in tower.layers("layers", audio.depth("num_hidden_layers")):
        layer.norm("norm_pre_attn", "norm_post_attn", "norm_out")
        for name in ("q_proj.linear", "k_proj.linear", "v_proj.linear", "relative_k_proj"):
            layer.linear(f"self_attn.{name}", heads * head_dim, width)
        layer.tensor("self_attn.per_dim_scale", head_dim)
        layer.linear("self_attn.post.linear", width, width)
        _light_convolution(layer / "lconv1d", audio.size("conv_kernel_size"), ".linear")
        for name in ("feed_forward1", "feed_forward2"):
            _feed_forward(layer / name, ".linear")
    tower.linear("output_proj", audio.size("output_proj_dims"), width, bias=True)


def _gemma3n_subsampling(at: Module, audio: Config) -> None:
    channels, bins = (1, *pair(audio, "sscp_conv_channel_size")), audio.size("input_feat_size")
    kernels, strides = _two_pairs(audio, "sscp_conv_kernel_size"), _two_pairs(audio, "sscp_conv_stride_size")
    for step, (kernel, stride) in enumerate(zip(kernels, strides, strict=True)):
        _subsampling_step(at / f"conv_{step}", channels[step + 1], channels[step], *kernel)
        bins = (bins + 2 - kernel[1]) // stride[1] + 1  # padded by one on each side
        if bins < 1:
            raise audio.error("input_feat_size", "must be wide enough for the two convolutions")
    at.linear("input_proj_linear", at.width, channels[-1] * bins)


def _two_pairs(audio: Config, key: str) -> list[tuple[int, int]]:
    if len(steps := pairs(audio, key)) != 2:
        raise audio.error(key, "must have an entry for each of the two convolutions")
    return steps


def _subsampling_step(at: Module, outputs: int, inputs: int, *kernel: int) -> None:
    at.convolution("conv", outputs, inputs, *kernel)
    at.norm("norm", width=outputs)


def _light_convolution(at: Module, kernel: int, suffix: str) -> None:
    at.norm("pre_layer_norm", "conv_norm")
    at.linear(f"linear_start{suffix}", 2 * at.width, at.width)
    at.convolution("depthwise_conv1d", at.width, 1, kernel)
    at.linear(f"linear_end{suffix}", at.width, at.width)


def _feed_forward(at: Module, suffix: str) -> None:
    at.norm("pre_layer_norm", "post_layer_norm")
    at.linear(f"ffw_layer_1{suffix}", 4 * at.width, at.width)
    at.linear(f"ffw_layer_2{suffix}", at.width, 4 * at.width)
