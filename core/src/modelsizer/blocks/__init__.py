"""The pieces that families share. Each adds its weights, and any cache it keeps, to the module that it is given."""

from modelsizer.blocks.attention import (
    all_but_every,
    attend,
    attention,
    projection_norms,
    rope_layers,
    spans,
    switched_window,
)
from modelsizer.blocks.decoder import context_limit, decoder, outline
from modelsizer.blocks.draft import draft_layers, draft_stack
from modelsizer.blocks.feed_forward import experts, mlp, routing, shared_expert, stacked_experts
from modelsizer.blocks.ignored import warn_if_changed
from modelsizer.blocks.latent import indexer, indexer_owners, latent_attention
from modelsizer.blocks.mixture import balancing_bias, mixture, sparse_layers
from modelsizer.blocks.pattern import layer_kinds, listed_kinds
from modelsizer.blocks.streams import hyper_connections, stream_mixer
from modelsizer.blocks.tasks import CLASSIFIERS, classifier, language_head, task

__all__ = [
    "CLASSIFIERS",
    "all_but_every",
    "attend",
    "attention",
    "balancing_bias",
    "classifier",
    "context_limit",
    "decoder",
    "draft_layers",
    "draft_stack",
    "experts",
    "hyper_connections",
    "indexer",
    "indexer_owners",
    "language_head",
    "latent_attention",
    "layer_kinds",
    "listed_kinds",
    "mixture",
    "mlp",
    "outline",
    "projection_norms",
    "rope_layers",
    "routing",
    "shared_expert",
    "spans",
    "sparse_layers",
    "stacked_experts",
    "stream_mixer",
    "switched_window",
    "task",
    "warn_if_changed",
]
