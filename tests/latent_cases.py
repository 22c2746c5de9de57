"""Small configs of latent attention and DeepSeek's experts, which families of two plugins share."""

from oracle import DECODER, DECODER_KEYS, FLAG, Case

LATENT = DECODER | {
    "num_hidden_layers": 4,
    "num_key_value_heads": 4,
    "q_lora_rank": 24,
    "kv_lora_rank": 20,
    "qk_nope_head_dim": 12,
    "qk_rope_head_dim": 8,
}
LATENT_KEYS = DECODER_KEYS | {
    "q_lora_rank": [16, None],
    "kv_lora_rank": [28],
    "qk_nope_head_dim": [16],
    "qk_rope_head_dim": [4],
    "v_head_dim": [10],
    "attention_bias": FLAG,
    "mlp_bias": FLAG,
}
EXPERTS = {"moe_intermediate_size": 16, "n_routed_experts": 6, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1}
EXPERT_KEYS = {
    "moe_intermediate_size": [24],
    "n_routed_experts": [4],
    "num_experts_per_tok": [1, 3],
    "n_shared_experts": [1, 3],
    "first_k_dense_replace": [0, 1, 9],
}
INDEXER_KEYS = {"index_n_heads": [2, 3], "index_head_dim": [16, 24], "q_lora_rank": [16]}
SHARED_INDEXER_KEYS = INDEXER_KEYS | {"index_topk_freq": [1, 2, 3], "index_skip_topk_offset": [1, 3]}


def latent_case(base, vary, **overrides):
    """Latent attention has no KV heads, but transformers runs it only if they are as many as the query heads."""

    def built_as(values):
        return values | {"num_key_value_heads": values["num_attention_heads"]} | overrides

    return Case(base, vary, defaults=False, built_as=built_as)
