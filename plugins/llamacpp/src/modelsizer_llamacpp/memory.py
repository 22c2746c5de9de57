"""The pools: what each device holds for a placement and a context, and what it has room for."""

from collections.abc import Iterator

import attrs

from modelsizer.plugin import Backend, Device, Hardware, Pool
from modelsizer_llamacpp.cache import FLOAT_BYTES, kv_bytes, state_bytes
from modelsizer_llamacpp.companions import Draft, Projector
from modelsizer_llamacpp.compute import Graph
from modelsizer_llamacpp.layout import Layout
from modelsizer_llamacpp.settings import Placement, Settings, is_quantized
from modelsizer_llamacpp.shares import gpu_share, host_share, split_layers

MIB, GIB = 1 << 20, 1 << 30
# Allowances for what llama.cpp does not log: the driver's context, its kernels and its BLAS workspace.
DRIVER_BYTES = {Backend.METAL: 128 * MIB, Backend.VULKAN: 256 * MIB}
USUAL_DRIVER_BYTES = 512 * MIB
PROCESS_BYTES = 256 * MIB
# Scratch pools grow with the compute buffer, and its estimate can run low.
SCRATCH_SHARE = 0.125
GPU_RESERVE_BYTES = 512 * MIB
HOST_RESERVE_SHARE, MOST_HOST_RESERVE_BYTES = 0.05, GIB
# A Mac that is named, not probed, is described by all of its memory, in which the system must live too.
SYSTEM_SHARE, MOST_SYSTEM_BYTES = 0.2, 3 * GIB
_CONVERTS_CACHE = (Backend.CUDA, Backend.ROCM, Backend.SYCL)


@attrs.frozen(kw_only=True)
class Sizer:
    """Everything but the placement and the context, which the search varies."""

    layout: Layout
    settings: Settings
    hardware: Hardware
    gpu_names: tuple[str, ...]
    gpus: tuple[Device, ...]
    projector: Projector | None = None
    draft: Draft | None = None

    def pools(self, placement: Placement, context_size: int) -> tuple[Pool, ...]:
        """The host's, then each GPU's."""
        gpus = [self.gpu_pool(placement, context_size, gpu) for gpu in range(len(self.gpus))]
        return self._host_pool(placement, context_size, gpus), *gpus

    def gpu_pool(self, placement: Placement, context_size: int, gpu: int) -> Pool:
        device = self.gpus[gpu]
        weights = kv = state = compute = scratch = 0
        for layout, settings, placed in self._models(placement):
            share, cells = gpu_share(layout, placed, gpu), settings.cells(context_size)
            weights += share.weight_bytes
            kv += kv_bytes(layout, share, cells)
            state += state_bytes(share, settings)
            compute += Graph(layout, cells).gpu_bytes(share, placed, gpu, device.backend)
            if compute and device.backend in _CONVERTS_CACHE:
                scratch = max(scratch, cells.total * _converted_cell_bytes(layout, settings))
        if self.projector and gpu == 0 and self._is_projector_on_gpu(placement):
            weights += self.projector.weight_bytes
            compute += self.projector.compute_bytes
        is_used = weights + compute > 0
        overhead = DRIVER_BYTES.get(device.backend, USUAL_DRIVER_BYTES) + int(SCRATCH_SHARE * compute) + scratch
        return Pool(
            name=self.gpu_names[gpu],
            device=device.name,
            capacity_bytes=device.free_bytes,
            weight_bytes=weights,
            kv_bytes=kv,
            state_bytes=state,
            compute_bytes=compute,
            overhead_bytes=overhead * is_used,
            reserve_bytes=self._gpu_reserve_bytes(device) * is_used,
            unified=device.unified,
        )

    def _host_pool(self, placement: Placement, context_size: int, gpu_pools: list[Pool]) -> Pool:
        weights = kv = state = compute = output = 0
        for layout, settings, placed in self._models(placement):
            share, cells = host_share(layout, placed), settings.cells(context_size)
            weights += share.weight_bytes
            kv += kv_bytes(layout, share, cells)
            state += state_bytes(share, settings)
            compute += Graph(layout, cells).host_bytes(share, placed)
            output += FLOAT_BYTES * layout.vocabulary * settings.slots
        if self.projector and not self._is_projector_on_gpu(placement):
            weights += self.projector.weight_bytes
            compute += self.projector.compute_bytes
        lent_bytes = sum(
            max(0, pool.used_bytes - device.carve_out_bytes)
            for pool, device in zip(gpu_pools, self.gpus, strict=True)
            if device.unified
        )
        free_bytes = self.hardware.ram.free_bytes
        return Pool(
            name="host",
            device="rest of RAM" if lent_bytes else "RAM",
            capacity_bytes=None if free_bytes is None else max(0, free_bytes - lent_bytes),
            weight_bytes=weights,
            kv_bytes=kv,
            state_bytes=state,
            compute_bytes=compute,
            output_bytes=output,
            overhead_bytes=PROCESS_BYTES + int(SCRATCH_SHARE * compute),
            reserve_bytes=self._host_reserve_bytes(),
        )

    def _models(self, placement: Placement) -> Iterator[tuple[Layout, Settings, Placement]]:
        yield self.layout, self.settings, placement
        if self.draft:
            # It inherits --tensor-split, and of the rest of the placement only --no-kv-offload.
            split = placement.split or placement.gpu_layers
            taken = self.draft.gpu_layers * placement.uses_gpus
            counts = split_layers(taken, split if any(split) else [1] * len(split))
            yield self.draft.layout, self.draft.settings, attrs.evolve(placement, gpu_layers=counts, cpu_moe_layers=0)

    def _is_projector_on_gpu(self, placement: Placement) -> bool:
        return placement.uses_gpus and self.projector is not None and self.projector.on_gpu

    def _gpu_reserve_bytes(self, device: Device) -> int:
        reserve = self.hardware.reserve
        return GPU_RESERVE_BYTES if reserve is None else reserve.bytes_of(device.total_bytes or device.free_bytes or 0)

    def _host_reserve_bytes(self) -> int:
        hardware, ram_bytes = self.hardware, self.hardware.ram.free_bytes or 0
        if hardware.reserve and not hardware.devices:
            return hardware.reserve.bytes_of(hardware.ram.total_bytes or ram_bytes)
        if not hardware.probed and any(device.unified for device in hardware.devices):
            return min(int(SYSTEM_SHARE * ram_bytes), MOST_SYSTEM_BYTES)
        return min(int(HOST_RESERVE_SHARE * ram_bytes), MOST_HOST_RESERVE_BYTES)


def overflows(pool: Pool) -> bool:
    """A pool of unknown size is taken to hold anything; the verdict then says that it is unknown."""
    return (pool.spare_bytes or 0) < 0


def _converted_cell_bytes(layout: Layout, settings: Settings) -> int:
    """To read a prompt, these backends' flash attention turns one layer's quantized cache into f16."""
    rows = layout.widest_rows
    elements = rows.key * is_quantized(settings.key_type) + rows.value * is_quantized(settings.value_type)
    return 2 * elements if settings.flash_attention else 0
