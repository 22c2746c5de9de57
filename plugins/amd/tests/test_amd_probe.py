import json

from modelsizer.plugin import UnknownError
from modelsizer.testing import Recording
from modelsizer_amd.probe import device_probe

GIB = 1 << 30


def sysfs(number, device_id, vram_gib, gtt_gib=16, reachable=True):
    folder = f"/sys/class/drm/card{number}/device"
    return {
        f"{folder}/uevent": f"PCI_ID=1002:{device_id}\nPCI_SLOT_NAME=0000:0{number}:00.0\n",
        f"{folder}/mem_info_vram_total": f"{vram_gib * GIB}\n",
        f"{folder}/mem_info_vram_used": f"{GIB}\n",
        f"{folder}/mem_info_gtt_total": f"{gtt_gib * GIB}\n",
        f"{folder}/mem_info_gtt_used": "0\n",
        **({f"/dev/dri/card{number}": ""} if reachable else {}),
    }


def test_only_an_apu_counts_the_ram_that_it_may_borrow():
    card, apu = device_probe(Recording(files=sysfs(0, "744C", 24) | sysfs(1, "1586", 96)))
    assert (card.total_bytes, card.free_bytes, card.unified) == (24 * GIB, 23 * GIB, False)
    assert (apu.total_bytes, apu.carve_out_bytes, apu.unified) == ((96 + 16) * GIB, 96 * GIB, True)


def test_hip_indexes_what_rocr_leaves():
    files = sysfs(0, "744C", 24) | sysfs(1, "744C", 20) | sysfs(2, "744C", 16)
    run = Recording(files=files, environ={"ROCR_VISIBLE_DEVICES": "2,1", "HIP_VISIBLE_DEVICES": "1"})
    assert [device.total_bytes for device in device_probe(run)] == [20 * GIB]


def test_a_card_that_the_container_lacks_is_left_out():
    run = Recording(files=sysfs(0, "744C", 24, reachable=False))
    assert device_probe(run) == ()
    assert "/dev/dri" in run.warnings[0]


def test_rocm_smi_answers_when_amd_smi_fails():
    card = {
        "Card Series": "MI100",
        "Device ID": "0x738c",
        "VRAM Total Memory (B)": "90",
        "VRAM Total Used Memory (B)": "5",
    }
    output = "WARNING: low power\n" + json.dumps({"card0": card, "system": {}})
    run = Recording(commands={"amd-smi *": UnknownError("amd-smi failed"), "rocm-smi *": output})
    assert [(device.name, device.free_bytes) for device in device_probe(run)] == [("MI100", 85)]
    assert "amd-smi failed" in run.warnings[0]


def test_windows_lists_present_cards_with_their_64_bit_size():
    registry = (
        '\n[key\\0000]\n"MatchingDeviceId"="PCI\\\\VEN_1002&DEV_67DF"\n"DriverDesc"="Removed"\n'
        '\n[key\\0001]\n"MatchingDeviceId"="PCI\\\\VEN_1002&DEV_744C"\n"DriverDesc"="RX 7900 XTX"\n'
        '"HardwareInformation.qwMemorySize"=hex(b):00,00,00,00,06,00,00,00\n'
    )
    commands = {"pnputil *": "Instanz-ID: PCI\\VEN_1002&DEV_744C&SUBSYS_1\n", "reg export *": ""}
    (device,) = device_probe(Recording(system="windows", commands=commands, files={"*.reg": registry}))
    assert (device.name, device.total_bytes) == ("RX 7900 XTX", 6 << 32)
