"""Models of state-space layers alone: Mamba, Falcon-Mamba and Mamba-2."""

from modelsizer.plugin import Config, Module, blocks, family
from modelsizer_hybrid.state_space import expanded_width, mamba2_mixer, mamba_mixer

_KEYS = {
    "mamba_expand": "expand",
    "mamba_d_state": "state_size",
    "mamba_d_conv": "conv_kernel",
    "mamba_dt_rank": "time_step_rank",
    "mamba_proj_bias": "use_bias",
    "mamba_conv_bias": "use_conv_bias",
    "mamba_n_heads": "num_heads",
    "mamba_d_head": "head_dim",
    "mamba_n_groups": "n_groups",
}


@family(
    vocab_size=50280, hidden_size=768, num_hidden_layers=32, tie_word_embeddings=True, mamba_expand=2, mamba_d_state=16
)
def mamba(config: Config, model: Module) -> None:
    config = config.with_overrides(**_KEYS)
    # A stated width wins: Falcon-Mamba-7B says `expand` 16, but is twice as wide as its hidden size.
    width = config.optional_size("intermediate_size") or expanded_width(config)
    for layer in backbone(model, config):
        mamba_mixer(layer / "mixer", config, width)


@family(
    vocab_size=32768,
    hidden_size=4096,
    num_hidden_layers=64,
    mamba_expand=2,
    mamba_d_state=128,
    mamba_n_heads=128,
    mamba_d_head=64,
    mamba_n_groups=8,
)
def mamba2(config: Config, model: Module) -> None:
    blocks.warn_if_changed(model, config, rms_norm=True)
    config = config.with_overrides(**_KEYS)
    for layer in backbone(model, config):
        mamba2_mixer(layer / "mixer", config, expanded_width(config))


def backbone(model: Module, config: Config) -> list[Module]:
    """Mamba's decoder, whose layers are a norm and one `mixer`. Returns them, for the mixer to be added."""
    layers = blocks.decoder(model, config, body="backbone", embedding="embeddings", norm="norm_f")
    for layer in layers:
        layer.norm("norm")
    return layers
