"""A recorded landscape: each config's true figures, and the noise of a measurement.

A config's truth is the geometric mean of its runs. A replayed measurement is that truth,
times how far one recorded run of any repeated config lay from its own mean.
"""

import math
import random
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from autotune.analysis.trials import constraints
from autotune.records.measurements import RATE, TRAINING_RATIOS, Machine
from autotune.space.load import load_space
from autotune.stats.pareto import front

FOLDER = Path(__file__).parent / "landscapes"
NOISY = [RATE, "cpu_cores"]
METRICS = [*NOISY, *TRAINING_RATIOS]
MACHINE = Machine("recorded", 2, 16.0, no_gpu_reason="none was recorded")
# Noise comes in spells of seconds, so many short runs say more than a few long ones.
RECORDED = {"warmup": 0.2, "duration": 0.5}

Point = tuple[Any, ...]


class Landscape:
    def __init__(self, name: str) -> None:
        self.experiment = load_space(FOLDER / f"{name}.yaml", {}).fit(MACHINE)
        self.space = self.experiment.space
        self.knobs = list(self.space.knobs)
        self.runs = pd.read_csv(FOLDER / f"{name}.csv")
        logs = np.log(self.runs.set_index(self.knobs)[METRICS])
        by_config = logs.groupby(self.knobs)
        self.truth: dict[Point, dict[str, float]] = np.exp(by_config.mean()).to_dict("index")
        for point, own in self.truth.items():  # a built-in's are exact, and short runs blur them
            own |= self.space.declared_ratios(dict(zip(self.knobs, point, strict=True)))
        counts = by_config[RATE].transform("size").to_numpy()[:, None]
        repeated = counts[:, 0] > 1
        residuals = (logs - by_config.transform("mean")).to_numpy()[repeated]
        # A mean lies closer to its own runs than the truth does.
        self.residuals = residuals * np.sqrt(counts[repeated] / (counts[repeated] - 1))
        extra_sec = self.runs.set_index(self.knobs).wall_sec - sum(RECORDED.values())
        forked = self.runs.forked.to_numpy(bool)
        self.extra_sec: dict[Point, float] = extra_sec[forked].groupby(self.knobs).mean().to_dict()
        self.cold_start_sec = extra_sec[~forked].mean() - extra_sec[forked].median()
        self.baseline = self.point(self.space.baseline)
        self.feasible = [
            p for p, own in self.truth.items() if max(self.excesses(own).values()) <= 0
        ]
        self.optimum = max(self.truth[point][RATE] for point in self.feasible)

    def point(self, config: dict[str, Any]) -> Point:
        return tuple(config[name] for name in self.knobs)

    def measure(self, point: Point, rng: random.Random) -> dict[str, float]:
        residual = self.residuals[rng.randrange(len(self.residuals))]
        return {
            name: self.truth[point][name] * math.exp(r)
            for name, r in zip(METRICS, residual, strict=True)
        }

    def excesses(self, metrics: dict[str, float]) -> dict[str, float]:
        """Of the default guard. Above 0 is broken."""
        found = constraints(self.experiment.request, metrics, self.truth[self.baseline])
        return {constraint.name: constraint.excess for constraint in found}

    def share(self, point: Point) -> float:
        """Of the guarded optimum."""
        return self.truth[point][RATE] / self.optimum if point in self.feasible else 0.0

    def hypervolume_share(self, points: list[Point]) -> float:
        """Of speed against cores, from no speed and a tenth more cores than the machine has."""
        return self._volume([p for p in points if p in self.feasible]) / self._volume(self.feasible)

    def _volume(self, points: list[Point]) -> float:
        scores = [
            (self.truth[p][RATE], 1.1 * MACHINE.cores - self.truth[p]["cpu_cores"]) for p in points
        ]
        volume = slower = 0.0
        for rate, spare_cores in sorted(scores[index] for index in front(scores)):
            volume, slower = volume + (rate - slower) * spare_cores, rate
        return volume
