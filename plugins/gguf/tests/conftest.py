import math

import gguf
import numpy as np
import pytest

TYPES = gguf.GGMLQuantizationType
SMALL = {"block_count": 12, "context_length": 4096, "embedding_length": 256, "attention.head_count": 4}


def _write(path, tensors=None, *, architecture="llama", keys=None, prepare=None, **options):
    """A file from the `gguf` package's writer, with a hole for its data. `tensors` maps names to (type, shape)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in {**SMALL, **(keys or {})}.items():
        if value is not None:
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(f"{architecture}.{key}", value, kind)
    if prepare:
        prepare(writer)
    data_bytes = 0
    for name, (dtype, shape) in ({"token_embd.weight": ("F16", (64, 256))} if tensors is None else tensors).items():
        block_elements, block_bytes = gguf.GGML_QUANT_SIZES[TYPES[dtype]]
        size = math.prod(shape) // block_elements * block_bytes
        writer.add_tensor_info(name, shape, np.float32, size, TYPES[dtype])
        data_bytes += writer.ggml_pad(size, writer.data_alignment)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as stream:
        stream.truncate(writer.ggml_pad(path.stat().st_size, writer.data_alignment) + data_bytes)
    return path


@pytest.fixture(scope="session")
def write_gguf():
    return _write
