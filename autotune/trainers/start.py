"""What every built-in does before its own loop: checking its config, and starting its ranks.

Otherwise it gives large tensors back to the kernel at once, and each update faults their pages in
again. On the CPU that can take longer than the matrix product that fills them.
"""

import ctypes
import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from simpleeval import simple_eval
from torch import nn

from autotune.agent.meter import Meter
from autotune.trainers.knobs import BuiltIn
from autotune.trainers.ranks import Rank, devices_for, run_ranks
from autotune.trainers.task import Task, task_for

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # of mallopt
_KEEPING = {_TRIM_THRESHOLD: 2**31 - 1, _MMAP_MAX: 0}
# Any setting ends glibc's own raising of its thresholds, so these are where that would stop.
_AFTERWARDS = {_TRIM_THRESHOLD: 64 * 2**20, _MMAP_THRESHOLD: 32 * 2**20, _MMAP_MAX: 65_536}


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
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
