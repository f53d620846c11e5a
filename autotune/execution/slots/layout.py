"""Divides this machine's cores into equal slots."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from autotune.errors import SpaceError, shown
from autotune.execution.sensors import host
from autotune.text import plural


@dataclass(frozen=True)
class Layout:
    slots: tuple[frozenset[int], ...]  # the logical CPUs of each
    all_cpus: frozenset[int]  # with those that are left over
    cores_each: int  # the threads that a slot can run at full speed
    splits_cores: bool = False  # the hyperthreads of one core are in different slots

    def cpus(self, slots: Sequence[int]) -> frozenset[int]:
        """A run that takes every slot has the whole machine."""
        if len(slots) == len(self.slots):
            return self.all_cpus
        return frozenset(cpu for slot in slots for cpu in self.slots[slot])


def check_jobs(jobs: object, on_cluster: bool) -> None:
    """Raises SpaceError unless this many runs can go side by side."""
    if isinstance(jobs, bool) or not isinstance(jobs, int) or jobs < 1:
        raise SpaceError(f"jobs must be a whole number from 1, not {shown(jobs)}.")
    if jobs == 1:
        return
    if on_cluster:
        raise SpaceError(
            "--jobs divides this machine, and --ray gives each run a whole node of a cluster. "
            "Use one of them."
        )
    if not hasattr(os, "sched_setaffinity"):
        raise SpaceError("--jobs needs Linux, where a run can be kept to cores of its own.")
    if jobs > (usable := host.usable_cores()):
        raise SpaceError(
            f"--jobs is {jobs}, but each run needs a core of its own, and this machine has "
            f"{plural(usable, 'usable core')}. Use --jobs {usable} or less."
        )


def divide(cores: Sequence[Sequence[int]], usable: int, jobs: int) -> Layout:
    """``cores`` has the logical CPUs of each physical core, of which a quota allows ``usable``."""
    all_cpus = frozenset(cpu for core in cores for cpu in core)
    splits_cores = jobs > len(cores)
    if splits_cores:
        cores = [[cpu] for core in cores for cpu in core]
    stride = len(cores) // jobs
    # Under a quota, a run that used more than its part would have all the others throttled.
    most = usable // jobs
    each = min(stride, most)
    slots = []
    for first in range(0, jobs * stride, stride):
        own = cores[first : first + each]
        cpus = [core[0] for core in own] + [cpu for core in own for cpu in core[1:]]
        slots.append(frozenset(cpus[:most]))
    return Layout(tuple(slots), all_cpus, each, splits_cores)
