"""The NVIDIA cards that a CUDA program started here would see."""

from modelsizer.plugin import Device, Run, display_adapters, hookimpl, visible_cards
from modelsizer_nvidia.card import Card
from modelsizer_nvidia.nvml import nvml_cards
from modelsizer_nvidia.smi import mig_instances, smi_cards


@hookimpl
def device_probe(run: Run) -> tuple[Device, ...]:
    cards = nvml_cards() or smi_cards(run)
    if cards is None:
        cards = _without_driver_tools(run)
    setting = run.environ.get("CUDA_VISIBLE_DEVICES")
    shown = visible_cards(cards, setting, [card.uuid for card in cards])
    if any(card.is_partitioned for card in shown) or (setting or "").startswith("MIG-"):
        return _one_instance(run, cards, shown, setting)
    if len({card.name for card in cards}) > 1 and run.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        run.warn("CUDA numbers mixed cards fastest first. Set CUDA_DEVICE_ORDER=PCI_BUS_ID to get the order used here.")
    return tuple(card.device() for card in shown)


def _without_driver_tools(run: Run) -> list[Card]:
    adapters = display_adapters(run, "10de")
    if adapters:
        run.warn("An NVIDIA card is present, but neither NVML nor nvidia-smi is. CUDA needs NVIDIA's driver.")
    return [Card(name=adapter.name, pci_id=adapter.pci_id, total_bytes=adapter.memory_bytes) for adapter in adapters]


def _one_instance(run: Run, cards: list[Card], shown: list[Card], setting: str | None) -> tuple[Device, ...]:
    """Under MIG a process gets one instance: the one named, or else the first."""
    instances = mig_instances(run, cards)
    if (setting or "").startswith("MIG-"):
        usable = visible_cards(instances, setting, [instance.uuid for instance in instances])
    else:
        usable = [instance for instance in instances if any(instance.parent is card for card in shown)]
    profiles = ", ".join(instance.name.rpartition(" ")[2] for instance in instances) or "none"
    run.warn(f"MIG is on, so a model must fit one instance ({profiles}). CUDA_VISIBLE_DEVICES=MIG-... chooses it.")
    return tuple(instance.device() for instance in usable[:1])
