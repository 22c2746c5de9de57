import pytest

from modelsizer.testing import Recording
from modelsizer_apple.probe import device_probe

GIB = 1 << 30


@pytest.mark.parametrize(("memory_gib", "limit_mib", "granted_gib"), [(24, 0, 16), (64, 0, 48), (64, 57344, 56)])
def test_the_gpu_gets_metals_share_unless_the_limit_was_raised(memory_gib, limit_mib, granted_gib):
    commands = {
        "sysctl -n machdep.cpu.brand_string": "Apple M4 Pro\n",
        "sysctl -n hw.memsize": f"{memory_gib * GIB}\n",
        "sysctl -n iogpu.wired_limit_mb": f"{limit_mib}\n",
    }
    (chip,) = device_probe(Recording(system="darwin", commands=commands))
    assert (chip.total_bytes, chip.free_bytes, chip.unified) == (memory_gib * GIB, granted_gib * GIB, True)


def test_an_intel_mac_has_memory_of_its_own():
    commands = {
        "sysctl -n machdep.cpu.brand_string": "Intel(R) Core(TM) i9\n",
        "system_profiler SPDisplaysDataType": "Chipset Model: Radeon Pro 5500M\nVRAM (Total): 8 GB\nVendor: AMD\n",
    }
    (card,) = device_probe(Recording(system="darwin", commands=commands))
    assert (card.vendor, card.total_bytes, card.unified) == ("amd", 8 * GIB, False)


def test_other_systems_are_not_asked():
    assert device_probe(Recording(commands={"*": AssertionError("no command may run")})) == ()
