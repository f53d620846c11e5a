"""Data-parallel ranks under torch.distributed, one per device."""

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.multiprocessing.spawn import spawn

T = TypeVar("T")


@dataclass(frozen=True)
class Rank:
    index: int
    count: int
    device: torch.device

    def share(self, total: int) -> int:
        """This rank's part of a total. The parts differ by one at most, and add up."""
        return total // self.count + (self.index < total % self.count)

    def synchronised(self, network: nn.Module) -> nn.Module:
        """A view of the network that starts from rank 0's weights and averages gradients."""
        return network if self.count == 1 else nn.parallel.DistributedDataParallel(network)

    def agree(self, steps: int, running: bool) -> tuple[int, bool]:
        """All ranks' new steps, and whether all go on. One that left would hang the rest."""
        if self.count == 1:
            return steps, running
        totals = torch.tensor([steps, running])
        dist.all_reduce(totals)
        return int(totals[0]), int(totals[1]) == self.count


def devices_for(num_gpus: int | None) -> list[torch.device]:
    """None takes one card if there is one. Asking for more than there are is an error."""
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
