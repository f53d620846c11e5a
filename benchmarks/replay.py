"""A backend that measures a recorded landscape, on a clock of its own.

A run takes its warm-up and duration, and what its config took beyond those when it was recorded.
A fresh process, and the first fork of each fork server, take the recorded cold start on top. The
tuner's own work takes the CPU time that it really does. Whatever its length, a run has the noise
of the recorded half seconds, and each early check has noise of its own.
"""

import random
import sys
import time
from dataclasses import replace
from pathlib import Path

from landscape import Landscape

from autotune.records.measurements import RATE, Measurement, Status
from autotune.runner.measuring.stop_condition import EARLY_CHECKS
from autotune.runner.tasks import SpeedTask

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from simulation import OneNode

DRIFT_PERIOD_SEC = 40


class Replay(OneNode):
    """With ``drift``, the machine has that share of its speed for 40 s in every 80."""

    def __init__(self, land: Landscape, seed: int, drift: float = 1.0) -> None:
        self._land, self._rng, self._drift = land, random.Random(seed), drift
        self._phase_sec = self._rng.uniform(0, 2 * DRIFT_PERIOD_SEC)
        self._fork_servers: set[int | None] | None = None
        self._waited_sec, self._cpu_start = 0.0, time.process_time()
        self.first_seen: dict[tuple, float] = {}
        self.runs = 0

    @property
    def now(self) -> float:
        return self._waited_sec + time.process_time() - self._cpu_start

    def measure(self, task: SpeedTask) -> Measurement:
        land, point, start = self._land, self._land.point(task.config), self._waited_sec
        is_slow = (start + self._phase_sec) // DRIFT_PERIOD_SEC % 2
        for share in (*(EARLY_CHECKS if task.cutoffs else ()), 1.0):
            metrics = land.measure(point, self._rng)
            metrics[RATE] *= self._drift if is_slow else 1
            met = [cutoff.reason for cutoff in task.cutoffs if cutoff.applies(metrics)]
            if stopped := met and share < 1:
                break
        threads = task.config.get("num_threads")  # each value has a fork server of its own
        is_fork = not task.starts_cold and self._fork_servers is not None
        self._fork_servers = self._fork_servers or set()
        if not is_fork or threads not in self._fork_servers:
            self._waited_sec += land.cold_start_sec
        if is_fork:
            self._fork_servers.add(threads)
        timing = task.timing
        self._waited_sec += timing.warmup_sec + share * timing.duration_sec + land.extra_sec[point]
        self.first_seen.setdefault(point, self.now)
        self.runs += 1
        run = (
            task.measurement(Status.STOPPED_EARLY, met[0])
            if stopped
            else task.measurement(Status.OK)
        )
        run = replace(run, measured_sec=share * timing.duration_sec)
        return replace(run, metrics=metrics, wall_sec=self._waited_sec - start, warm_start=is_fork)
