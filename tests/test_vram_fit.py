import struct

import pytest

from modelsizer.vram_fit import fit_context, kv_bytes_per_token, max_fitting_ctx, read_gguf_ctx_params

GIB = 1 << 30
LLAMA = {"block_count": 32, "context_length": 8192, "embedding_length": 4096, "attention.head_count": 32}
UNREAD = dict.fromkeys(("n_layers", "n_head_kv", "head_dim", "native_context_length"))


def header(keys, architecture="llama"):
    """The keys alone, of a file that goes on to 291 tensors."""

    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    data = b"GGUF" + struct.pack("<IQQ", 3, 291, len(keys) + 1)
    data += text("general.architecture") + struct.pack("<I", 8) + text(architecture)
    return data + b"".join(text(f"{architecture}.{key}") + struct.pack("<II", 4, value) for key, value in keys.items())


def test_a_token_has_keys_and_values():
    assert kv_bytes_per_token(32, 8, 128) == 128 << 10
    assert kv_bytes_per_token(32, 8, 128, bytes_per_elem=1) == 64 << 10


@pytest.mark.parametrize(
    ("arguments", "options", "status", "context"),
    [
        ((8 * GIB, 4 * GIB, 128 << 10), {}, "fits", 22_784),  # 2.8 GiB hold 22,937 tokens
        ((80 * GIB, 4 * GIB, 128 << 10), {}, "fits", 32_768),
        ((80 * GIB, 4 * GIB, 128 << 10), {"max_ctx": 131_000}, "fits", 130_816),
        ((700, 0, 1), {"min_ctx": 600, "reserve_fraction": 0}, "fits", 600),
        ((511, 0, 1), {"reserve_fraction": 0}, "does_not_fit", None),
        ((4 * GIB, 4 * GIB, 1), {}, "does_not_fit", None),
        ((GIB, 0, 1), {"max_ctx": 256}, "does_not_fit", None),
        ((GIB, 0, 0), {}, "unknown", None),
        ((-1, 0, 1), {}, "unknown", None),
        ((GIB, -1, 1), {}, "unknown", None),
    ],
)
def test_the_context_that_fits(arguments, options, status, context):
    fit = fit_context(*arguments, **options)
    assert (fit.status, fit.context) == (status, context)
    assert max_fitting_ctx(*arguments, **options) == context


@pytest.mark.parametrize(
    "options", [{"reserve_fraction": 1}, {"reserve_fraction": -0.1}, {"min_ctx": 0}, {"max_ctx": 0}]
)
def test_impossible_limits_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fit_context(GIB, 0, 1, **options)


@pytest.mark.parametrize("name", ["m.gguf", "sha256-0a1b", "m.part", "m-00001-of-00003.gguf"])
def test_the_header_is_enough_under_any_name(tmp_path, name):
    (tmp_path / name).write_bytes(header({**LLAMA, "attention.head_count_kv": 8}))
    expected = {"n_layers": 32, "n_head_kv": 8, "head_dim": 128, "native_context_length": 8192}
    assert read_gguf_ctx_params(str(tmp_path / name)) == expected


def test_a_later_part_leads_to_the_first(tmp_path):
    (tmp_path / "m-00001-of-00003.gguf").write_bytes(header(LLAMA))
    (tmp_path / "m-00002-of-00003.gguf").write_bytes(header({}))
    assert read_gguf_ctx_params(tmp_path / "m-00002-of-00003.gguf")["n_head_kv"] == 32


def test_a_latent_cache_is_not_understated(tmp_path):
    latent = {"attention.head_count_kv": 1, "attention.key_length": 576, "attention.key_length_mla": 192}
    (tmp_path / "m.gguf").write_bytes(header({**LLAMA, **latent}, "deepseek2"))
    assert read_gguf_ctx_params(tmp_path / "m.gguf")["head_dim"] == 576


def test_what_cannot_be_read_is_none(tmp_path):
    (tmp_path / "some.gguf").write_bytes(header({"context_length": 8192, "attention.head_count": 8}))
    assert read_gguf_ctx_params(tmp_path / "some.gguf") == {**UNREAD, "native_context_length": 8192, "n_head_kv": 8}
    (tmp_path / "page.gguf").write_text("<html>")
    for path in (tmp_path / "page.gguf", tmp_path / "missing.gguf", "a\0b", None):
        assert read_gguf_ctx_params(path) == UNREAD
