"""Starts the line that `fit` prints with the real llama-server, and compares the buffers that it logs."""

import re
import shutil
import subprocess
import threading

import pytest

from command_line import run
from runnable_gguf import write_model

pytestmark = pytest.mark.skipif(
    shutil.which("llama-server") is None, reason="llama-server is not on PATH; conda-forge has llama.cpp=9222"
)

MIB = 1 << 20
START_SECONDS = 120
LOGGED = {
    "weight_bytes": "model buffer size",
    "kv_bytes": "KV buffer size",
    "output_bytes": "output buffer size",
    "compute_bytes": "compute buffer size",
}


def start_up_log(command):
    """What the server logs until it listens, on a loopback port that the system picks."""
    command = [*command, "--host", "127.0.0.1", "--port", "0", "--offline", "--no-warmup", "--verbose"]
    lines = []
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as server:
        watchdog = threading.Timer(START_SECONDS, server.kill)
        watchdog.start()
        try:
            for line in server.stdout:
                lines.append(line)
                if "server is listening" in line:
                    return "".join(lines)
        finally:
            watchdog.cancel()
            server.kill()
    pytest.fail(f"llama-server did not start:\n{''.join(lines[-20:])}")


def assert_logs_what_was_planned(model, *arguments):
    plan = run("fit", "--json", model, "--vram", 0, "--ram", 8, *arguments).json
    assert plan["status"] == "fits"
    log = start_up_log(plan["command"])
    (host,) = plan["pools"]
    for field, phrase in LOGGED.items():
        logged_mib = sum(map(float, re.findall(rf"{phrase} *= *([\d.]+) MiB", log)))
        tolerance = {"rel": 0.25} if field == "compute_bytes" else {"abs": 0.03}  # the log has two decimals
        assert host[field] / MIB == pytest.approx(logged_mib, **tolerance), field
    assert f"n_ctx_seq     = {plan['context_tokens']}" in log


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("llama", ""),
        ("llama", "--context 3000 --sequences 3 -- -ctk q8_0 -ctv q4_0 -ub 256"),
        ("gemma2", "--context 8k"),
        ("gemma2", "-- -c 10000 -np 2 --flash-attn=off --swa-full"),
    ],
)
def test_the_server_allocates_what_fit_says(tmp_path, architecture, arguments):
    assert_logs_what_was_planned(write_model(tmp_path / "my model.gguf", architecture), *arguments.split())


def test_a_draft_model_is_allocated_as_fit_says(tmp_path):
    model, draft = write_model(tmp_path / "model.gguf"), write_model(tmp_path / "draft.gguf", layers=2)
    assert_logs_what_was_planned(model, "--context", 4096, "--sequences", 2, "--", "-md", draft, "-ctk", "q8_0")
