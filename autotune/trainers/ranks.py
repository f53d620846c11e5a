"""Starts a built-in trainer: checks its config, and runs one data-parallel rank on each device."""

import ctypes
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from simpleeval import simple_eval
from torch import nn
from torch.multiprocessing.spawn import spawn

from autotune.agent.meter import Meter
from autotune.trainers.knobs import BuiltIn
from autotune.trainers.task import Task, task_for

# Data-parallel ranks under torch.distributed, one per device.

T = TypeVar("T")


@dataclass(frozen=True)
class Rank:
    index: int
    count: int
    device: torch.device

    def share(self, total: int) -> int:
        """This rank's part of a total. The parts differ by one at most, and add up."""
        return len(part_of(total, self.index, self.count))

    def seeds(self, seed: int, count: int) -> list[int]:
        """Far apart for any two runs or ranks, since an env's copies take consecutive ones."""
        seeds: list[int] = np.random.SeedSequence([seed, self.index]).generate_state(count).tolist()
        return seeds

    def take_the_firsts(self, tensor: torch.Tensor) -> None:
        if self.count > 1:
            dist.broadcast(tensor, 0)

    def add_up(self, tensor: torch.Tensor) -> None:
        if self.count > 1:
            dist.all_reduce(tensor)

    def await_all(self) -> None:
        """Before the first step, so that no rank's start-up is taken for a stall."""
        self.agree(0, True)

    def agree(self, steps: int, running: bool) -> tuple[int, bool]:
        """All ranks' new steps, and whether all go on. One that left would hang the rest."""
        if self.count == 1:
            return steps, running
        totals = torch.tensor([steps, running])
        dist.all_reduce(totals)
        return int(totals[0]), int(totals[1]) == self.count


def part_of(total: int, index: int, parts: int) -> range:
    size, larger = divmod(total, parts)
    return range(index * size + min(index, larger), (index + 1) * size + min(index + 1, larger))


def devices_for(num_gpus: int | None) -> list[torch.device]:
    """None takes one GPU if there is one. Asking for more than there are is an error."""
    if num_gpus == 0:
        return [torch.device("cpu")]
    available = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if num_gpus is None:
        return devices_for(min(available, 1))
    if num_gpus > available:
        raise RuntimeError(
            f"num_gpus is {num_gpus}, but torch {torch.__version__} can use {available}. "
            "Install a CUDA build of torch, or set num_gpus to 0."
        )
    return [torch.device("cuda", index) for index in range(num_gpus)]


def run_ranks(function: Callable[..., T], devices: list[torch.device], *arguments: Any) -> list[T]:
    """Each rank's ``function(rank, *arguments)``. A single rank runs in this process."""
    if len(devices) == 1:
        return [function(Rank(0, 1, devices[0]), *arguments)]
    threads = max(torch.get_num_threads() // len(devices), 1)
    with tempfile.TemporaryDirectory(prefix="autotune-ranks-") as folder:
        spawn(_rank_main, (devices, threads, Path(folder), function, arguments), len(devices))
        paths = [Path(folder, str(index)) for index in range(len(devices))]
        return [torch.load(path, "cpu", weights_only=False) for path in paths]


def _rank_main(
    index: int,
    devices: list[torch.device],
    threads: int,
    folder: Path,
    function: Callable[..., object],
    arguments: tuple[Any, ...],
) -> None:
    torch.set_num_threads(threads)
    # All ranks are on this machine, so the host's name need not resolve.
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    rank, backend = Rank(index, len(devices), devices[index]), "gloo"
    if rank.device.type == "cuda":
        torch.cuda.set_device(rank.device)
        backend = "cpu:gloo,cuda:nccl"
    dist.init_process_group(backend, f"file://{folder}/store", rank=index, world_size=rank.count)
    torch.save(function(rank, *arguments), folder / str(index))
    dist.barrier()
    dist.destroy_process_group()


_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # of mallopt
_KEEPING = {_TRIM_THRESHOLD: 2**31 - 1, _MMAP_MAX: 0}
# Any setting ends glibc's own raising of its thresholds, so these are where that would stop.
_AFTERWARDS = {_TRIM_THRESHOLD: 64 * 2**20, _MMAP_THRESHOLD: 32 * 2**20, _MMAP_MAX: 65_536}


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Makes glibc keep the memory that is freed.

    Otherwise it gives large tensors back to the kernel at once, and each update faults their pages
    in again. On the CPU that can take longer than the matrix product that fills them.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for parameter, value in _KEEPING.items():
        libc.mallopt(parameter, value)
    try:
        yield
    finally:
        for parameter, value in _AFTERWARDS.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)


TrainRank = Callable[[Rank, Task, SimpleNamespace, Meter], nn.Module]


def start(
    built_in: BuiltIn, train_rank: TrainRank, config: Mapping[str, Any], meter: Meter
) -> nn.Module:
    """The first rank's network. Raises ValueError for a config that the trainer cannot take."""
    settings = built_in.complete(config)
    devices = devices_for(settings.get("num_gpus"))
    for rule in built_in.rules:
        if not simple_eval(rule, names={**settings, "num_gpus": len(devices)}):
            raise ValueError(f"The config breaks {built_in.name}'s rule {rule}.")
    s = SimpleNamespace(**settings)
    task = task_for(built_in, s.env, s.vectorization)
    callers_threads = torch.get_num_threads()
    # Threads that share a core with an actor wait for each other far longer than they work.
    beside_the_actors = max(callers_threads - settings.get("num_actors", 0), 1)
    torch.set_num_threads(settings.get("num_threads", beside_the_actors))
    try:
        return run_ranks(_run_rank, devices, train_rank, task, s, meter)[0]
    finally:
        torch.set_num_threads(callers_threads)


def _run_rank(rank: Rank, train_rank: TrainRank, *arguments: Any) -> nn.Module:
    with keeping_freed_memory():
        return train_rank(rank, *arguments)
