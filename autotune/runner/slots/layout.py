"""Divides this machine's cores into equal slots, and finds what a job asks of them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from autotune.errors import SpaceError, shown
from autotune.records.invocation import VISIBLE_GPUS
from autotune.records.text import plural
from autotune.runner.job import Job
from autotune.runner.sensors import host
from autotune.space.experiment import THREAD_VARIABLES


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
        share = cores[first : first + each]
        cpus = [core[0] for core in share] + [cpu for core in share for cpu in core[1:]]
        slots.append(frozenset(cpus[:most]))
    return Layout(tuple(slots), all_cpus, each, splits_cores)


def threads_asked(job: Job) -> int:
    """By ``num_threads``, or by a variable. Otherwise, libraries size their pools to the slot."""
    environ = {**os.environ, **job.copies[0].invocation.environ}
    # OpenMP takes a list, with a count for each level of nesting.
    counts = (environ.get(name, "").partition(",")[0].strip() for name in THREAD_VARIABLES)
    return max((int(count) for count in counts if count.isdecimal()), default=1)


def names_its_gpus(job: Job) -> bool:
    """True if the user's ``environ`` chooses the GPUs, so that the job cannot be given others."""
    return job.gpus is None and VISIBLE_GPUS in job.copies[0].invocation.environ


def gpus_asked(job: Job, gpus: int, jobs: int) -> int:
    """How many of the machine's ``gpus`` no other job may use while this one runs."""
    if job.gpus is not None:
        return len(job.gpus)
    if names_its_gpus(job):
        return 0 if job.copies[0].invocation.environ[VISIBLE_GPUS] in ("", "-1") else gpus
    return min(max(gpus // jobs, job.gpus_seen, 1), gpus)


def on_gpus(job: Job, uuids: Sequence[str]) -> Job:
    (copy,) = job.copies
    environ = copy.invocation.environ | {VISIBLE_GPUS: ",".join(uuids)}
    copy = replace(copy, invocation=replace(copy.invocation, environ=environ))
    return replace(job, copies=(copy,), gpus=tuple(uuids))
