"""Mistral: Llama with a sliding window and never a bias."""

from modelsizer.plugin import Config, Module, family
from modelsizer_dense.llama import llama


@family(intermediate_size=14336, num_key_value_heads=8, max_position_embeddings=131072, sliding_window=4096)
def mistral(config: Config, model: Module) -> None:
    llama(config.with_values(attention_bias=False, mlp_bias=False), model)


ministral3 = mistral.variant(
    vocab_size=131072, num_hidden_layers=34, head_dim=128, max_position_embeddings=262144, sliding_window=None
)
