"""What this machine is, and how busy it is before a search."""

import contextlib
import platform
import time
from dataclasses import replace
from importlib import metadata

from autotune.records.measurements import GIB, Gpu, Machine
from autotune.runner.sensors import host
from autotune.runner.sensors.nvml import NvmlGpu, find_gpus, settled_util_pct

_PACKAGES = ("rl-autotune", "torch", "gymnasium", "numpy", "optuna", "nvidia-ml-py")

# The kernel counts CPU time in hundredths of a second, so this resolves 4% of a core.
_LOAD_SAMPLE_SEC = 0.25


def describe_machine() -> Machine:
    gpus = find_gpus()
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return Machine(
        cpu=host.cpu_name(),
        cores=host.usable_cores(),
        ram_gib=round(host.total_ram_bytes() / GIB, 1),
        gpus=tuple(map(_describe_gpu, gpus.allowed, settled_util_pct(gpus.allowed))),
        gpu_driver=gpus.driver,
        no_gpu_reason=gpus.why_none,
        platform=f"{platform.system()} {platform.machine()}",
        versions=versions,
    )


def with_cpu_load(machine: Machine) -> Machine:
    """Watch the machine for a moment, and note what other processes take of it."""
    start, foreign_sec = time.monotonic(), host.busy_cpu_sec() - time.process_time()
    time.sleep(_LOAD_SAMPLE_SEC)
    cores = (host.busy_cpu_sec() - time.process_time() - foreign_sec) / (time.monotonic() - start)
    share = min(max(cores / len(host.allowed_cpus()), 0.0), 1.0)
    free_gib = round(host.available_ram_bytes() / GIB, 1)
    return replace(machine, cpu_load_before_pct=round(100 * share, 1), ram_free_before_gib=free_gib)


def _describe_gpu(gpu: NvmlGpu, util_pct: float | None) -> Gpu:
    total, used = gpu.total_bytes(), gpu.used_bytes()
    return Gpu(
        uuid=gpu.uuid,
        name=gpu.name,
        memory_gib=None if total is None else round(total / GIB, 1),
        util_before_pct=util_pct,
        memory_before_gib=None if used is None else round(used / GIB, 2),
        index=gpu.index,
    )
