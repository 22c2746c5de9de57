"""Mistral's own layout: `consolidated.safetensors`, described by `params.json` instead of a config."""

from modelsizer.plugin import Config

PARAMS = "params.json"
_SPELLINGS = {
    "hidden_size": "dim",
    "intermediate_size": "hidden_dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "num_key_value_heads": "n_kv_heads",
    "max_position_embeddings": "max_seq_len",
    "tie_word_embeddings": "tied_embeddings",
}
_PLAIN_EXPERTS = {"num_experts", "num_experts_per_tok"}
# Towers and latent attention, which neither of the two types below has.
_OTHER_DESIGNS = ("vision_encoder", "multimodal", "kv_lora_rank")


def as_config(params: Config) -> Config | None:
    """The same model as a mistral or mixtral config; None if it is neither."""
    experts = params.child("moe").values
    is_plain = set(experts) <= _PLAIN_EXPERTS and not isinstance(params.get("sliding_window"), list)
    if not is_plain or "hidden_dim" not in params or any(key in params for key in _OTHER_DESIGNS):
        return None
    return params.with_aliases(**_SPELLINGS).with_values(
        model_type="mixtral" if experts else "mistral",
        sliding_window=params.get("sliding_window"),
        num_local_experts=experts.get("num_experts"),
        num_experts_per_tok=experts.get("num_experts_per_tok"),
    )
