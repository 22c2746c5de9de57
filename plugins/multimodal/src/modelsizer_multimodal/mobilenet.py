"""MobileNet-V5 300M, Gemma 3n's vision tower. A config only names it; the sizes are those that timm builds."""

import attrs

from modelsizer.plugin import Module

NAME = "mobilenetv5_300m_enc"
_STEM_WIDTH, _OUTPUT_WIDTH = 64, 2048


@attrs.frozen
class _Fused:
    """Widens by a full convolution, and narrows again."""

    def add(self, at: Module, outputs: int) -> None:
        at.convolution("conv_exp", 4 * at.width, at.width, 3, 3)
        at.norm("bn1", width=4 * at.width)
        at.convolution("conv_pwl", outputs, 4 * at.width, 1, 1)
        at.norm("bn2", width=outputs)


@attrs.frozen
class _Bottleneck:
    """Widens and narrows by pointwise convolutions. A kernel adds a depthwise one before or between them."""

    expansion: int
    first_kernel: int = 0
    middle_kernel: int = 0
    is_scaled: bool = True

    def add(self, at: Module, outputs: int) -> None:
        wide = self.expansion * at.width
        if self.first_kernel:
            _normed(at / "dw_start", at.width, 1, self.first_kernel)
        _normed(at / "pw_exp", wide, at.width)
        if self.middle_kernel:
            _normed(at / "dw_mid", wide, 1, self.middle_kernel)
        _normed(at / "pw_proj", outputs, wide)
        if self.is_scaled:
            at.tensor("layer_scale.gamma", outputs)


@attrs.frozen
class _Attention:
    """With one head of keys and values, which may be taken at a lower resolution."""

    heads: int
    head_dim: int
    downsamples: bool = False

    def add(self, at: Module, outputs: int) -> None:
        at.norm("norm")
        at.convolution("attn.query.proj", self.heads * self.head_dim, at.width, 1, 1)
        for source in (at / "attn.key", at / "attn.value"):
            if self.downsamples:
                source.convolution("down_conv", at.width, 1, 3, 3)
                source.norm("norm")
            source.convolution("proj", self.head_dim, at.width, 1, 1)
        at.convolution("attn.output.proj", outputs, self.heads * self.head_dim, 1, 1)
        at.tensor("layer_scale.gamma", outputs)


_Block = _Fused | _Bottleneck | _Attention


def _repeated(times: int, *pattern: _Block) -> tuple[_Block, ...]:
    return pattern * times


_STAGES = {
    128: _repeated(3, _Fused()),
    256: (_Bottleneck(6, 3, 5), *_repeated(2, _Bottleneck(4, 5), _Bottleneck(4, 3))),
    640: (
        _Bottleneck(6, 5, 5),
        *_repeated(7, _Bottleneck(4, 5)),
        _Bottleneck(1),
        *_repeated(14, _Attention(12, 64, downsamples=True), _Bottleneck(2)),
    ),
    1280: (_Bottleneck(6, 5, 5), *_repeated(19, _Attention(16, 96), _Bottleneck(2))),
}
"""The blocks of each stage, by the channels that they give out."""


def mobilenet(tower: Module) -> None:
    width = _STEM_WIDTH
    _normed(tower / "conv_stem", width, 3, 3, bias=True)
    for stage, (outputs, stage_blocks) in enumerate(_STAGES.items()):
        for at, block in zip(tower.layers(f"blocks.{stage}", len(stage_blocks)), stage_blocks, strict=True):
            block.add(at.within(width=width), outputs)
            width = outputs
    fusion = (tower / "msfa").within(width=sum(list(_STAGES)[-2:]))  # joins the features of the last two stages
    _Bottleneck(2, is_scaled=False).add(fusion / "ffn", _OUTPUT_WIDTH)
    fusion.norm("norm", width=_OUTPUT_WIDTH)


def _normed(at: Module, outputs: int, inputs: int, kernel: int = 1, *, bias: bool = False) -> None:
    at.convolution("conv", outputs, inputs, kernel, kernel, bias=bias)
    at.norm("bn", width=outputs)
