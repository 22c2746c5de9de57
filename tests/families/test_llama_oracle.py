import oracle
from oracle import DECODER, DECODER_KEYS, FLAG, Case

test_equals_transformers = oracle.equals_transformers(
    llama=Case(
        DECODER,
        DECODER_KEYS
        | {
            "head_dim": [8, 32],
            "attention_bias": FLAG,
            "mlp_bias": FLAG,
            "architectures": [["LlamaForCausalLM"], ["LlamaModel"], ["LlamaForSequenceClassification"]],
        },
    ),
)
