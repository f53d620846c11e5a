"""Data-parallel ranks under torch.distributed, one per device."""

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import spawn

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
