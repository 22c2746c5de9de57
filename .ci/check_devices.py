"""Replays recorded machines through every probe: check_devices.py FOLDER, where FOLDER has an expected.json."""

import json
import sys
from pathlib import Path
from typing import Any

import modelsizer_nvidia.probe
from modelsizer.errors import UnknownError
from modelsizer.hardware.probing import probe_hardware
from modelsizer.hardware.table import cards
from modelsizer.registry.manager import Registry
from modelsizer.testing import Recording
from modelsizer.values.hardware import Device, Hardware

Json = dict[str, Any]
HOST_MEMORY = "MemTotal: 268435456 kB\nMemAvailable: 201326592 kB\n"


def recording(folder: Path, case: Json) -> Recording:
    """Each recorded output answers the command that our probes use for the same question."""
    commands: dict[str, str | Exception] = {}
    files = {"/proc/meminfo": HOST_MEMORY}
    for source in case["inputs"]:
        text, command = (folder / source["file"]).read_text(), source.get("command", "")
        if "path" in source:
            files[source["path"]] = text
        elif "--query-gpu" in command:
            commands["nvidia-smi --query-gpu=*"] = with_header_and_name(folder, command, text)
        elif command.startswith("reg export"):
            commands["reg export *"], files["*/display.reg"] = "", text
        elif command.startswith("rocm-smi"):
            commands["rocm-smi *"] = f"{commands.get('rocm-smi *', '')}{text}"
        elif command.startswith("system_profiler SPHardwareDataType"):
            commands["system_profiler SPHardwareDataType"] = text
        else:
            commands[command] = text
    for program in [command for command in commands if command.endswith("nvidia-smi")]:
        commands.setdefault(f"{program} --query-gpu=*", UnknownError("not recorded"))
    files |= {f"/dev/dri/{card.name}": "" for card in folder.glob("sys/class/drm/card*")}
    system = {"macos": "darwin", "wsl": "linux"}.get(case["os"], case["os"])
    return Recording(system=system, commands=commands, files=files)


def with_header_and_name(folder: Path, command: str, text: str) -> str:
    """Our query always has a header and asks for the name; two recordings were made without."""
    if "noheader" in command:
        return command.split("=")[1].split()[0] + "\n" + text
    if "name" in command:
        return text
    name = (folder / "nvml.txt").read_text().splitlines()[0].partition(":")[2].strip()
    header, row = text.splitlines()
    return f"name, {header}\n{name}, {row}\n"


def device_faults(got: Device, want: Json, hardware: Hardware) -> list[str]:
    want = dict(want)
    if instances := want.get("mig_instances"):  # a process gets the first instance, never the card
        first = instances[0]
        want |= {"name": f"{want['name']} MIG {first['profile']}", "total_bytes": first["total_bytes"]}
        want["free_bytes"] = first["total_bytes"] - first["used_bytes"]
    if "gtt_total_bytes" in want:  # an APU may use both
        want["total_bytes"] += want["gtt_total_bytes"]
        want["free_bytes"] += want["gtt_free_bytes"]
    keys = ("name", "vendor", "total_bytes", "free_bytes", "unified", "pci_id")
    faults = [f"{key} {getattr(got, key)!r}" for key in keys if want.get(key) not in (None, getattr(got, key))]
    if want["total_bytes"] is None:  # the output does not say, so only the RAM or the table may
        listed = [card.device().total_bytes for card in cards() if got.pci_id in card.pci_ids]
        if got.total_bytes not in ([hardware.ram.total_bytes] if got.unified else [None, *listed]):
            faults.append(f"total_bytes {got.total_bytes} has no source")
    return faults


def case_faults(folder: Path, case: Json) -> list[str]:
    hardware = probe_hardware(Registry(), lambda: recording(folder, case))
    got = sorted(hardware.devices, key=lambda device: (device.vendor, device.unified))
    want = sorted(case["devices"], key=lambda device: (device["vendor"], device["unified"]))
    if len(got) != len(want):
        return [f"{len(got)} devices, not {len(want)}: {hardware.warnings}"]
    faults = [fault for pair in zip(got, want, strict=True) for fault in device_faults(*pair, hardware)]
    if "error" in case and case["error"] not in " ".join(hardware.warnings):
        faults.append(f"no warning of {case['error']!r}")
    ram = case.get("ram")  # the tables do not tell the channels of more than two modules
    if ram and hardware.ram.bandwidth_gbs != (ram["bandwidth_gbs"] if ram["modules"] <= 2 else None):
        faults.append(f"RAM bandwidth {hardware.ram.bandwidth_gbs}")
    return faults


def main(root: Path) -> int:
    modelsizer_nvidia.probe.nvml_cards = lambda: None
    cases = json.loads((root / "expected.json").read_text())
    failed = {name: faults for name, case in cases.items() if (faults := case_faults(root / name, case))}
    for name, faults in failed.items():
        print(f"FAIL {name}: {'; '.join(faults)}")
    print(f"{len(cases) - len(failed)} passed, {len(failed)} failed")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
