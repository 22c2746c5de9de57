"""Times whole `modelsizer scan` processes over 50 and 500 models, in three layouts.

python benchmarks/scan.py [--runs 3]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gguf
from inspect_hub import children_cpu_seconds

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from runnable_gguf import write_model
from stored_models import write_gguf, write_manifest, write_small_llama, write_sparse

COUNTS = (50, 500)
COMMAND = [str(Path(sys.executable).with_name("modelsizer")), "scan", "--json", "--gpu", "4090", "--ram", "64"]


def flat_ggufs(folder, index, hollow):
    write_sparse(folder / f"model{index}-F16.gguf", *hollow)
    write_gguf(folder / f"mmproj-model{index}-F16.gguf", "clip")


def ollama_store(folder, index, hollow):
    write_sparse(write_manifest(folder, f"model{index}/latest", f"{index:064x}"), *hollow)


def hub_cache(folder, index, hollow):
    write_small_llama(folder / f"models--org--model{index}" / "snapshots" / f"{index:040x}")


LAYOUTS = {"GGUFs in one folder": flat_ggufs, "Ollama's store": ollama_store, "Hub cache, 3 shards": hub_cache}


def hollow_gguf(path):
    """The header of a model of 32 layers, and the length of its data."""
    header_bytes = gguf.GGUFReader(write_model(path, layers=32)).data_offset
    return path.read_bytes()[:header_bytes], path.stat().st_size - header_bytes


def measure(folder, count):
    """Wall and CPU seconds of one run."""
    began, cpu_before = time.perf_counter(), children_cpu_seconds()
    finished = subprocess.run([*COMMAND, folder], capture_output=True, check=True)
    seconds = time.perf_counter() - began, children_cpu_seconds() - cpu_before
    if [row["status"] for row in json.loads(finished.stdout)["models"]] != ["fits"] * count:
        sys.exit(f"The scan of {folder} did not find {count} models that fit.")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    print(f"Medians of {runs} runs on {os.cpu_count()} cores: seconds, and seconds of CPU")
    for name, write in LAYOUTS.items():
        with tempfile.TemporaryDirectory() as root:
            hollow, medians = hollow_gguf(Path(root, "template.gguf")), []
            for count in COUNTS:
                for index in range(count):
                    write(Path(root, str(count)), index, hollow)
                rounds = [measure(Path(root, str(count)), count) for _ in range(runs)]
                medians.append(list(map(statistics.median, zip(*rounds, strict=True))))
        cells = [f"{count} models {wall:6.2f} {cpu:6.2f}" for count, (wall, cpu) in zip(COUNTS, medians, strict=True)]
        print(f"{name:<22}{'   '.join(cells)}   {medians[1][1] / medians[0][1]:.1f} times the CPU")


if __name__ == "__main__":
    main()
