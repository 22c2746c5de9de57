"""Times `modelsizer inspect` against huggingface_hub's `get_safetensors_metadata`, process against process.

Both read a repository shaped like DeepSeek-V3 from a loopback Hub, each time with an empty cache.

    python benchmarks/inspect_hub.py [--runs 5] [--latency 0.05]
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from loopback_hub import Hub
from stored_models import write_shards

REPO, SHARDS, TENSORS = "bench/deepseek-v3", 163, 91_991
HIDDEN, VOCABULARY, LAYERS, DENSE_LAYERS, EXPERTS, SCALE_BLOCK = 7168, 129280, 61, 3, 256, 128
PEER = f"import huggingface_hub as hub; print(len(hub.get_safetensors_metadata({REPO!r}).weight_map))"
COMMANDS = {
    "modelsizer inspect": [str(Path(sys.executable).with_name("modelsizer")), "inspect", REPO],
    "get_safetensors_metadata": [sys.executable, "-c", PEER],
}


def fp8(name, outputs, inputs):
    yield f"{name}.weight", ("F8_E4M3", [outputs, inputs])
    yield f"{name}.weight_scale_inv", ("F32", [-(-outputs // SCALE_BLOCK), -(-inputs // SCALE_BLOCK)])


def bf16(names, *shape):
    return [(f"{name}.weight", ("BF16", shape)) for name in names.split()]


def mlp(name, width):
    yield from fp8(f"{name}.gate_proj", width, HIDDEN)
    yield from fp8(f"{name}.up_proj", width, HIDDEN)
    yield from fp8(f"{name}.down_proj", HIDDEN, width)


def layer(index):
    yield from bf16("input_layernorm post_attention_layernorm", HIDDEN)
    yield from bf16("self_attn.q_a_layernorm", 1536) + bf16("self_attn.kv_a_layernorm", 512)
    yield from fp8("self_attn.q_a_proj", 1536, HIDDEN)
    yield from fp8("self_attn.q_b_proj", 128 * 192, 1536)
    yield from fp8("self_attn.kv_a_proj_with_mqa", 576, HIDDEN)
    yield from fp8("self_attn.kv_b_proj", 128 * 256, 512)
    yield from fp8("self_attn.o_proj", HIDDEN, 128 * 128)
    if index < DENSE_LAYERS:
        yield from mlp("mlp", 18432)
        return
    yield from [*bf16("mlp.gate", EXPERTS, HIDDEN), ("mlp.gate.e_score_correction_bias", ("F32", [EXPERTS]))]
    for name in ("shared_experts", *(f"experts.{expert}" for expert in range(EXPERTS))):
        yield from mlp(f"mlp.{name}", 2048)
    if index == LAYERS:  # the draft layer
        yield from bf16("embed_tokens shared_head.head", VOCABULARY, HIDDEN)
        yield from bf16("enorm hnorm shared_head.norm", HIDDEN) + bf16("eh_proj", HIDDEN, 2 * HIDDEN)


def deepseek_tensors():
    tensors = dict(bf16("model.embed_tokens lm_head", VOCABULARY, HIDDEN) + bf16("model.norm", HIDDEN))
    return tensors | {f"model.layers.{i}.{name}": tensor for i in range(LAYERS + 1) for name, tensor in layer(i)}


def measure(command, hub):
    """Wall seconds, CPU seconds, requests and megabytes of one run."""
    hub.requests.clear()
    with tempfile.TemporaryDirectory() as home:
        variables = {"HF_ENDPOINT": hub.url, "HF_HOME": home, "HF_HUB_DISABLE_TELEMETRY": "1"}
        began, cpu_before = time.perf_counter(), children_cpu_seconds()
        finished = subprocess.run(command, env={"PATH": os.defpath, **variables}, capture_output=True, check=True)
        seconds = time.perf_counter() - began
    if str(TENSORS).encode() not in finished.stdout.replace(b",", b""):
        sys.exit(f"{command[0]} did not find {TENSORS:,} tensors.")
    megabytes = sum(request.sent_bytes for request in hub.requests) / 1e6
    return seconds, children_cpu_seconds() - cpu_before, len(hub.requests), megabytes


def children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--latency", type=float, default=0.05, help="seconds before each reply")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as root, Hub(Path(root), latency_seconds=arguments.latency) as hub:
        write_shards(Path(root, REPO), deepseek_tensors(), SHARDS)
        rounds = [[measure(command, hub) for command in COMMANDS.values()] for _ in range(arguments.runs)]
    medians = [list(map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]
    print(f"Medians of {arguments.runs} runs on {os.cpu_count()} cores, at {arguments.latency * 1000:g} ms of latency")
    for name, (seconds, cpu_seconds, requests, megabytes) in zip(COMMANDS, medians, strict=True):
        print(f"{name:<26}{seconds:6.2f} s {cpu_seconds:6.2f} s of CPU {requests:5.0f} requests {megabytes:5.1f} MB")
    print(f"modelsizer is {medians[1][0] / medians[0][0]:.1f} times as fast.")


if __name__ == "__main__":
    main()
