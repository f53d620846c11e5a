"""What this machine is, and how much of its cores and memory this process may use."""

import contextlib
import math
import os
import platform
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path

import psutil

from autotune.records.measurements import GIB, Gpu, Machine
from autotune.runner.sensors.nvml import NvmlGpu, find_gpus, settled_util_pct

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
CPU_ROOT = Path("/sys/devices/system/cpu")

# The files of cgroup v2, then of v1: the limit, the use, and the cache that can be dropped.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.high", "memory.current", "inactive_file"),  # beyond it, the kernel stalls the group
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def cpu_name() -> str:
    for line in _read(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def physical_cores() -> list[list[int]]:
    """The allowed CPUs, grouped by the core whose hyperthreads they are, socket by socket."""
    cores: dict[tuple[str, str], list[int]] = {}
    for cpu in sorted(allowed_cpus()):
        topology = CPU_ROOT / f"cpu{cpu}" / "topology"
        siblings = _read(topology / "thread_siblings_list") or str(cpu)
        cores.setdefault((_read(topology / "physical_package_id"), siblings), []).append(cpu)
    return [cores[key] for key in sorted(cores, key=lambda key: key[0])]


def usable_cores() -> int:
    """The cores in the affinity mask, or fewer under a cgroup quota."""
    cores = len(allowed_cpus())
    for folder in _cgroup_folders("cpu"):
        words = _read(folder / "cpu.max").split() or [
            _read(folder / name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        ]
        if len(words) == 2 and all(word.isdigit() for word in words):
            cores = min(cores, math.ceil(int(words[0]) / int(words[1])))
    return max(cores, 1)


def busy_cpu_sec() -> float:
    """A running total of the time that anything has run on the allowed cores."""
    per_cpu = psutil.cpu_times(percpu=True)
    # Some containers number their cores afresh, so that the mask no longer fits the list.
    allowed = [per_cpu[cpu] for cpu in allowed_cpus() if cpu < len(per_cpu)] or per_cpu
    return sum(times.user + times.nice + times.system for times in allowed)


def waited_sec(pid: int) -> float:
    """A running total of the time that the process's threads have waited for a core."""
    stats = (_read(path).split() for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    with contextlib.suppress(OSError):  # the process has ended
        return sum(int(words[1]) for words in stats if words) / 1e9
    return 0.0


def total_ram_bytes() -> int:
    return min([psutil.virtual_memory().total, *(limit for limit, *_ in _memory_limits())])


def available_ram_bytes() -> int:
    """What can still be allocated before the host, or a cgroup above this process, runs out."""
    available = psutil.virtual_memory().available
    for limit, usage_file, cache_key in _memory_limits():
        stats = _read(usage_file.with_name("memory.stat")).split()
        droppable = int(stats[stats.index(cache_key) + 1]) if cache_key in stats else 0
        available = min(available, limit - int(_read(usage_file) or 0) + droppable)
    return available


@cache
def _memory_limits() -> list[tuple[int, Path, str]]:
    limits = []
    for folder in _cgroup_folders("memory"):
        for limit_name, usage_name, cache_key in _MEMORY_FILES:
            limit = _read(folder / limit_name).strip()
            if limit.isdigit() and int(limit) < psutil.virtual_memory().total:
                limits.append((int(limit), folder / usage_name, cache_key))
    return limits


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup and all above it, since a limit on any of them binds."""
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = CGROUP_ROOT / controller if controllers else CGROUP_ROOT
            relative = Path(path.lstrip("/"))
            yield from (mount / part for part in (relative, *relative.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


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
        cpu=cpu_name(),
        cores=usable_cores(),
        ram_gib=round(total_ram_bytes() / GIB, 1),
        gpus=tuple(map(_describe_gpu, gpus.allowed, settled_util_pct(gpus.allowed))),
        gpu_driver=gpus.driver,
        no_gpu_reason=gpus.why_none,
        platform=f"{platform.system()} {platform.machine()}",
        versions=versions,
    )


def with_cpu_load(machine: Machine) -> Machine:
    """Watch the machine for a moment, and note what other processes take of it."""
    start, foreign_sec = time.monotonic(), busy_cpu_sec() - time.process_time()
    time.sleep(_LOAD_SAMPLE_SEC)
    cores = (busy_cpu_sec() - time.process_time() - foreign_sec) / (time.monotonic() - start)
    share = min(max(cores / len(allowed_cpus()), 0.0), 1.0)
    free_gib = round(available_ram_bytes() / GIB, 1)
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
