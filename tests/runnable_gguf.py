"""A GGUF of zeros that is small, but whole enough for llama-server to load."""

import gguf
import numpy as np

VOCABULARY, WIDTH, FEED_FORWARD, HEADS, KV_HEADS = 16384, 256, 512, 4, 2


def write_model(path, architecture="llama", layers=4):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(layers)
    writer.add_context_length(16384)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"t{index}" for index in range(VOCABULARY - len(tokens))])
    kv_width = WIDTH // HEADS * KV_HEADS
    layer = dict.fromkeys(("attn_norm", "ffn_norm"), (WIDTH,))
    layer |= {"attn_q": (WIDTH, WIDTH), "attn_output": (WIDTH, WIDTH), "ffn_down": (WIDTH, FEED_FORWARD)}
    layer |= dict.fromkeys(("attn_k", "attn_v"), (kv_width, WIDTH))
    layer |= dict.fromkeys(("ffn_gate", "ffn_up"), (FEED_FORWARD, WIDTH))
    if architecture == "gemma2":
        writer.add_sliding_window(512)
        writer.add_key_length(WIDTH // HEADS)
        writer.add_value_length(WIDTH // HEADS)
        layer |= dict.fromkeys(("post_attention_norm", "post_ffw_norm"), (WIDTH,))
    shapes = {"token_embd": (VOCABULARY, WIDTH), "output_norm": (WIDTH,)}
    shapes |= {f"blk.{index}.{name}": shape for index in range(layers) for name, shape in layer.items()}
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", np.zeros(shape, np.float16 if len(shape) > 1 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
