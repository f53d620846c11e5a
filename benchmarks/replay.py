"""A runner that measures a recorded landscape, on a clock of its own.

A run takes its warm-up and duration, and what its config took beyond those when it was recorded.
A fresh process, and the first fork of each template, take the recorded cold start on top. The
tuner's own work takes the CPU time that it really does. Whatever its length, a run has the noise
of the recorded half seconds, and each early look has noise of its own.
"""

import random
import time
from dataclasses import replace

from landscape import Landscape

from autotune.records import RATE, Job, Measurement, Stage, Status
from autotune.trial.nodes import OneMachine
from autotune.trial.supervisor import EARLY_LOOKS

DRIFT_PERIOD_SEC = 40


class Replay(OneMachine):
    """With ``drift``, the machine has that share of its speed for 40 s in every 80."""

    def __init__(self, land: Landscape, seed: int, drift: float = 1.0) -> None:
        self._land, self._rng, self._drift = land, random.Random(seed), drift
        self._phase_sec = self._rng.uniform(0, 2 * DRIFT_PERIOD_SEC)
        self._templates: set[str] | None = None
        self._waited_sec, self._cpu_start = 0.0, time.process_time()
        self.first_seen: dict[tuple, float] = {}
        self.runs = 0

    @property
    def now(self) -> float:
        return self._waited_sec + time.process_time() - self._cpu_start

    def measure(self, job: Job) -> Measurement:
        land, point, start = self._land, self._land.point(job.config), self._waited_sec
        is_slow = (start + self._phase_sec) // DRIFT_PERIOD_SEC % 2
        for share in (*(EARLY_LOOKS if job.cutoffs else ()), 1.0):
            metrics = land.measure(point, self._rng)
            metrics[RATE] *= self._drift if is_slow else 1
            met = [cutoff.reason for cutoff in job.cutoffs if cutoff.applies(metrics)]
            if stopped := met and share < 1:
                break
        is_fork = job.stage is Stage.EXPLORE and self._templates is not None
        self._templates = self._templates or set()
        if not is_fork or str(job.invocation.environ) not in self._templates:
            self._waited_sec += land.cold_start_sec
        if is_fork:
            self._templates.add(str(job.invocation.environ))
        timing = job.timing
        self._waited_sec += timing.warmup_sec + share * timing.duration_sec + land.extra_sec[point]
        self.first_seen.setdefault(point, self.now)
        self.runs += 1
        blank = job.blank(Status.STOPPED_EARLY, met[0]) if stopped else job.blank(Status.OK)
        blank = replace(blank, measured_sec=share * timing.duration_sec)
        return replace(
            blank, metrics=metrics, wall_sec=self._waited_sec - start, warm_start=is_fork
        )
