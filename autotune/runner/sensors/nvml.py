"""NVIDIA GPUs through NVML. A reading that the driver cannot give is None, never an error."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import pynvml

from autotune.records.invocation import BUS_ORDER, GPU_ORDER
from autotune.runner.sensors.cuda_order import cuda_order

# NVML averages over up to a second, so for that long it still shows earlier work.
UTIL_LAG_SEC = 1.2
# The mismatch error is not a subclass of NVMLError.
_FAILURES = (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError)


@dataclass(frozen=True)
class NvmlGpu:
    """Each metric is read alone, because under MIG and WSL2 some work and others do not."""

    handle: Any
    uuid: str
    name: str
    index: int | None = None  # as in nvidia-smi; a MIG instance has none

    def util_pct(self) -> float | None:
        """The share of the last 1/6 s to 1 s in which any process's kernel ran."""
        rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, self.handle)
        return None if rates is None else float(rates.gpu)

    def used_bytes(self) -> int | None:
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, self.handle)
        return None if memory is None else int(memory.used)

    def total_bytes(self) -> int | None:
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, self.handle)
        return None if memory is None else int(memory.total)

    def energy_joules(self) -> float | None:
        """A running total."""
        millijoules = _ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, self.handle)
        return None if millijoules is None else millijoules / 1000

    def pids(self) -> set[int]:
        """The processes that compute on the GPU. In a container these may be the host's pids."""
        processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self.handle)
        return {process.pid for process in processes or ()}


@dataclass(frozen=True)
class VisibleGpus:
    allowed: tuple[NvmlGpu, ...] = ()
    driver: str | None = None
    why_none: str | None = None


def find_gpus() -> VisibleGpus:
    """The GPUs that ``CUDA_VISIBLE_DEVICES`` allows, in its order. NVML itself ignores it."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError_LibraryNotFound:
        return VisibleGpus(why_none="no NVIDIA driver was found")
    except _FAILURES as error:
        return VisibleGpus(why_none=f"the NVIDIA driver did not answer: {error}")
    physical = [_gpu(_ask(pynvml.nvmlDeviceGetHandleByIndex, n), n) for n in range(count)]
    physical = _in_cuda_order(physical)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    allowed = [gpu for gpu in physical if gpu] if visible is None else _named(visible, physical)
    why_none = None
    if not allowed:
        hidden = any(physical)
        why_none = "CUDA_VISIBLE_DEVICES allows no GPU" if hidden else "the driver lists no GPU"
    return VisibleGpus(tuple(allowed), _ask(pynvml.nvmlSystemGetDriverVersion), why_none)


_first_read = cache(time.monotonic)
_cuda_order = cache(cuda_order)


def settled_util_pct(gpus: tuple[NvmlGpu, ...]) -> list[float | None]:
    """Starting NVML wakes an idle GPU, and its first readings can show that as work."""
    until = _first_read() + UTIL_LAG_SEC
    while any(utils := [gpu.util_pct() for gpu in gpus]) and time.monotonic() < until:
        time.sleep(0.05)
    return utils


def _in_cuda_order(physical: list[NvmlGpu | None]) -> list[NvmlGpu | None]:
    """NVML lists GPUs by their place on the bus. CUDA does so only among those of one model."""
    if os.environ.get(GPU_ORDER) == BUS_ORDER or len({gpu.name for gpu in physical if gpu}) < 2:
        return physical
    by_uuid = {gpu.uuid: gpu for gpu in physical if gpu}
    ordered = [by_uuid.get(uuid) for uuid in _cuda_order()]
    return ordered if any(ordered) else physical


def _named(visible: str, physical: list[NvmlGpu | None]) -> list[NvmlGpu]:
    """Reads the list as CUDA does: it ends at an entry that names no GPU, or several."""
    gpus: list[NvmlGpu] = []
    for entry in map(str.strip, visible.split(",")):
        if entry.isdecimal():
            matches = physical[int(entry) : int(entry) + 1]
        elif entry.startswith("MIG-"):
            matches = [_gpu(_ask(pynvml.nvmlDeviceGetHandleByUUID, entry))]
        elif entry.startswith("GPU-"):
            matches = [gpu for gpu in physical if gpu and gpu.uuid.startswith(entry)]
        else:
            break
        if len(matches) != 1 or matches[0] is None:
            break
        if any(gpu.uuid == matches[0].uuid for gpu in gpus):
            return []  # CUDA refuses a list with a repeat outright
        gpus.append(matches[0])
    return gpus


def _gpu(handle: Any, index: int | None = None) -> NvmlGpu | None:
    uuid = None if handle is None else _ask(pynvml.nvmlDeviceGetUUID, handle)
    if uuid is None:
        return None
    return NvmlGpu(handle, uuid, _ask(pynvml.nvmlDeviceGetName, handle) or "NVIDIA GPU", index)


def _ask(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except (*_FAILURES, UnicodeDecodeError):  # some WSL2 drivers return a garbled name
        return None
