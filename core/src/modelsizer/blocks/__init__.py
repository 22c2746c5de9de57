"""The pieces that families share. Each adds its weights, and any cache it keeps, to the module that it is given."""

from modelsizer.blocks.attention import all_but_every, attend, attention, projection_norms, spans, switched_window
from modelsizer.blocks.decoder import decoder
from modelsizer.blocks.feed_forward import experts, mlp, routing, shared_expert, stacked_experts

__all__ = [
    "all_but_every",
    "attend",
    "attention",
    "decoder",
    "experts",
    "mlp",
    "projection_norms",
    "routing",
    "shared_expert",
    "spans",
    "stacked_experts",
    "switched_window",
]
