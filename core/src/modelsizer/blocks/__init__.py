"""The pieces that families share. Each adds its weights, and any cache it keeps, to the module that it is given."""

from modelsizer.blocks.attention import attention, spans
from modelsizer.blocks.decoder import decoder
from modelsizer.blocks.feed_forward import experts, mlp, shared_expert

__all__ = ["attention", "decoder", "experts", "mlp", "shared_expert", "spans"]
