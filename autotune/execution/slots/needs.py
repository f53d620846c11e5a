"""The cores and GPUs that a job asks for, and the job as it runs on those that it is given."""

import os
from collections.abc import Sequence
from dataclasses import replace

from autotune.config.experiment import THREAD_VARIABLES
from autotune.execution.job import Job
from autotune.gpu_ids import VISIBLE_GPUS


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
