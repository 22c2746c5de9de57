import json

from modelsizer.testing import Recording
from modelsizer_intel.probe import device_probe

LISTED = [{"device_id": index, "device_name": f"Card {index}", "pci_device_id": "0xbd5"} for index in range(2)]
XPU_SMI = {
    "xpu-smi discovery -j": json.dumps({"device_list": LISTED}),
    "xpu-smi discovery -d 0 -j": json.dumps({"memory_physical_size_byte": "100", "memory_free_size_byte": "90"}),
    "xpu-smi discovery -d 1 -j": json.dumps({"memory_physical_size_byte": "100", "memory_free_size_byte": "40"}),
}


def test_each_card_is_asked_for_its_memory():
    assert [device.free_bytes for device in device_probe(Recording(commands=XPU_SMI))] == [90, 40]


def test_two_tiles_of_one_device_count_once():
    run = Recording(commands=XPU_SMI, environ={"ZE_AFFINITY_MASK": "1.0,1.1"})
    assert [device.name for device in device_probe(run)] == ["Card 1"]


def test_a_broken_tool_leaves_the_pci_list_with_cards_first():
    entries = (("0300", "a780"), ("0403", "4f90"), ("0300", "56a0"))
    listing = "".join(f"Class:\t{kind}\nVendor:\t8086\nDevice:\t{device}\n\n" for kind, device in entries)
    run = Recording(commands={"xpu-smi *": "Segmentation fault", "lspci *": listing})
    found = [(device.pci_id, device.unified, device.total_bytes) for device in device_probe(run)]
    assert found == [("8086:56a0", False, None), ("8086:a780", True, None)]
    assert "xpu-smi" in run.warnings[0]
