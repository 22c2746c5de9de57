"""Flags and versions as people type them."""

import pytest

from modelsizer.plugin import Basis, Status, UsageError
from modelsizer_vllm.flags import Flags, parse_flags
from modelsizer_vllm.versions import rules_for


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["-tp", "2", "--pipeline_parallel_size=4"], Flags(tensor_parallel_size=2, pipeline_parallel_size=4)),
        (["--max-model-len", "32k"], Flags(max_model_len=32000)),
        (["--max-model-len", "8", "--max-model-len=32K"], Flags(max_model_len=32768)),
        (["--tensor-parallel", "2", "--gpu-memory-util=.5"], Flags(tensor_parallel_size=2, gpu_memory_utilization=0.5)),
        (["-tp 2 \\\n  --max-model-len 64", "\\"], Flags(tensor_parallel_size=2, max_model_len=64)),
        (["--max-model-len", "-1"], Flags(max_model_len=-1)),
        (["--kv-cache-memory", "1.5g"], Flags(kv_cache_memory_bytes=1_500_000_000)),
        (["-ep", "--enforce-eager", "--no-enforce_eager"], Flags(enable_expert_parallel=True, enforce_eager=False)),
        (["--limit-mm-per-prompt", '{"image": {"count": 2}}'], Flags(limit_mm_per_prompt={"image": 2})),
        (["--limit-mm-per-prompt.video", "0"], Flags(limit_mm_per_prompt={"video": 0})),
        (
            ["--gpu-memory-utilization", ".85", "--", "-q", "FP8"],
            Flags(gpu_memory_utilization=0.85, quantization="fp8"),
        ),
    ],
)
def test_flags_are_read_and_written_back(words, expected):
    assert parse_flags(words) == (expected, ())
    assert parse_flags(list(expected.words())) == (expected, ())


@pytest.mark.parametrize(
    "words",
    [
        ["-tp", "0"],
        ["-tp"],
        ["-tp", "2", "4"],
        ["--max-model-len", "1.5K"],
        ["--gpu-memory-utilization", "90"],
        ["--gpu-memory-utilization", "nan"],
        ["--enforce-eager", "true"],
        ["--limit-mm-per-prompt", "image=2"],
        ["--dtype", "int4"],
    ],
)
def test_a_bad_value_is_refused_by_its_flags_name(words):
    with pytest.raises(UsageError, match=words[0]):
        parse_flags(words)


def test_other_flags_are_named_and_carried(plan):
    answer = plan(flags="""--port=80 --enable-lora --speculative-config '{"method": "mtp"}'""")
    assert answer.command[-4:] == ("--port=80", "--enable-lora", "--speculative-config", '{"method": "mtp"}')
    assert answer.basis is Basis.ESTIMATED
    for named in ("--port", "LoRA", "Speculative decoding"):
        assert any(named in warning for warning in answer.warnings)


def test_data_parallelism_plans_one_replica_and_says_so(plan):
    answer = plan(flags="-dp 2", gib=(80,) * 4)
    assert answer.parallelism.ranks == 2
    assert any("Data parallelism" in warning for warning in answer.warnings)


@pytest.mark.parametrize(
    ("printed", "version"),
    [
        ("0.19", (0, 19, 0)),
        ("v0.10.1.1", (0, 10, 1)),
        ("0.26.1rc1.dev156+g1a2b3c.d20260101", (0, 26, 1)),
        ("vllm==0.11.0+rocm641", (0, 11, 0)),
        ("INFO 10-21 12:00:01.250 [api_server.py:1839] vLLM API server version 0.11.0", (0, 11, 0)),
        ("vllm/vllm-openai:v0.19.1-cu130", (0, 19, 1)),
        ("vLLM version 0.8.5.post1", (0, 8, 5)),
    ],
)
def test_versions_as_printed(printed, version):
    assert rules_for(printed).version == version


def test_versions_that_were_not_read(plan):
    assert plan(version="0.6.3").status is Status.UNKNOWN
    assert plan(version="0.99").basis is Basis.ESTIMATED
    with pytest.raises(UsageError, match="not a vLLM version"):
        plan(version="newish")
