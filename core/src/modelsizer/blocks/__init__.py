"""The pieces that families share. Each adds its weights, and any cache it keeps, to the module that it is given."""

from modelsizer.blocks.attention import attend, attention, projection_norms
from modelsizer.blocks.decoder import context_limit, decoder, outline
from modelsizer.blocks.draft import draft_layers, draft_stack
from modelsizer.blocks.feed_forward import experts, mlp, routing, shared_expert, stacked_experts
from modelsizer.blocks.ignored import warn_if_changed
from modelsizer.blocks.latent import indexer, indexer_owners, latent_attention
from modelsizer.blocks.media import PixelRange, Tokens, fullest_size, media_cost, processor_settings
from modelsizer.blocks.mixture import balancing_bias, mixture, sparse_layers
from modelsizer.blocks.pattern import layer_kinds, listed_kinds
from modelsizer.blocks.streams import hyper_connections, stream_mixer
from modelsizer.blocks.tasks import CLASSIFIERS, classifier, language_head, task
from modelsizer.blocks.tower import projector, tower_attention, vision_tower
from modelsizer.blocks.windows import all_but_every, rope_layers, spans, switched_window
from modelsizer.blocks.wrapper import text_config

__all__ = [
    "CLASSIFIERS",
    "PixelRange",
    "Tokens",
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
    "fullest_size",
    "hyper_connections",
    "indexer",
    "indexer_owners",
    "language_head",
    "latent_attention",
    "layer_kinds",
    "listed_kinds",
    "media_cost",
    "mixture",
    "mlp",
    "outline",
    "processor_settings",
    "projection_norms",
    "projector",
    "rope_layers",
    "routing",
    "shared_expert",
    "spans",
    "sparse_layers",
    "stacked_experts",
    "stream_mixer",
    "switched_window",
    "task",
    "text_config",
    "tower_attention",
    "vision_tower",
    "warn_if_changed",
]
