"""Predicts what a second of a config's run would show: its speed and its training per env step.

The time of an env step is that of collecting it, plus its updates times the time of one. Each part
depends on few knobs and in a simple way, so a run for each knob is enough to begin with.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

import numpy as np

from autotune.records import RATE, TRAINING_RATIOS, Config, LearningMeasurement, SpeedMeasurement
from autotune.stats.gaussian_process import GaussianProcess, Prior
from autotune.stats.intervals import Floats
from autotune.workflows.coordinates import coordinates
from autotune.workflows.discover.roles import Role, guess_role
from autotune.workflows.target.history import History

_UPDATES, _SAMPLES = TRAINING_RATIOS
_CYCLE, _COLLECT, _UPDATE = "cycle_steps", "collect_sec", "update_sec"
_TIME_PRIOR, _TIME_NOISE = Prior(curvature=0.5, slope=0.2, remainder=0.05), 0.08
# Ratios and cycles are mostly products of knobs, and so linear in their logs.
_RATIO_PRIOR, _RATIO_NOISE = Prior(curvature=0.5, slope=1.0, remainder=0.02), 0.05
_LEAST_SHARE = 0.02
_OF_LEARNING = (Role.BATCH, Role.MINIBATCHES, Role.EPOCHS, Role.UPDATES, Role.RATIO)
# An env's cost may change as the agent learns: LunarLander's grows fivefold. So runs this many
# times as long as the shortest, or as the second figure, do not show what a knob does to that cost.
_LONG_FACTOR, _SHORTEST_SEC = 8, 1.0
_MOST_LUCK = 0.4  # in the log of a run's speed

_Seen = TypeVar("_Seen")


@dataclass(frozen=True)
class Changes:
    """The log of each config's value over the baseline's. It is 0 where that is not known."""

    speed: Floats
    updates: Floats  # per env step, like the next
    samples: Floats
    cycle_steps: Floats
    speed_deviation: Floats
    known_ratios: int  # how many of updates and samples are known


class SpeedModel:
    """``knobs`` and ``known`` are as in ``coordinates``."""

    def __init__(
        self, history: History, knobs: dict[str, list[Any]], known: Sequence[Config]
    ) -> None:
        self._space, self._knobs, self._known = history.space, knobs, known
        self._roles = {name: guess_role(name).role for name in knobs}
        runs = [(m.config, m) for m in history.run.speed_runs if m.ok]
        runs += [(trial.config, run) for trial in history.trials for run in trial.runs]
        runs = self._in_space(runs)
        # A run that ended before its first update shows nothing.
        runs = [(config, run) for config, run in runs if run.metrics.get(_UPDATES)] or runs
        shortest_sec = min(run.measured_sec for _, run in runs)
        self._long_sec = _LONG_FACTOR * max(shortest_sec, _SHORTEST_SEC)
        self._has_parts = all(_parts(run) for _, run in runs)
        seen = [(config, self._comparable_values(run)) for config, run in runs]
        if history.pilot and history.pilot.learning.cycle_sec:
            cycles = [(m.config, {_CYCLE: _cycle_steps(m)}) for m in history.runs if m.ok]
            seen += self._in_space(cycles)
        times = (_COLLECT, _UPDATE) if self._has_parts else (RATE,)
        fits = {name: self._fit(name, seen) for name in (*times, *TRAINING_RATIOS, _CYCLE)}
        self._models = {name: model for name, model in fits.items() if model}
        long = [(config, run) for config, run in runs if self._is_long(run)]
        self._later_sec = self._extra_collect_sec(long) if long and self._has_parts else 0.0

    def changes(self, configs: Sequence[Config]) -> Changes:
        every, zeros = [self._space.baseline, *configs], np.zeros(len(configs) + 1)
        points = {own: self._points(every, own) for own in (False, True)}
        predicted = {k: model.predict(points[k == _COLLECT]) for k, model in self._models.items()}
        updates, samples, cycle = (
            predicted.get(name, (zeros, zeros))[0] for name in (*TRAINING_RATIOS, _CYCLE)
        )
        if self._has_parts:
            (collect, collect_doubt), (update, doubt) = predicted[_COLLECT], predicted[_UPDATE]
            collect = np.log(np.exp(collect) + self._later_sec)
            speed = -np.logaddexp(collect, updates + update)
            share, doubt = np.exp(collect + speed), np.hypot(doubt, predicted[_UPDATES][1])
            deviation = np.hypot(share * collect_doubt, (1 - share) * doubt)
        else:
            speed, deviation = predicted[RATE]
        speed, updates, samples, cycle = (x[1:] - x[0] for x in (speed, updates, samples, cycle))
        known = sum(name in self._models for name in TRAINING_RATIOS)
        return Changes(speed, updates, samples, cycle, deviation[1:], known)

    def luck(self, runs: Sequence[LearningMeasurement]) -> Floats:
        """The log of how much the machine sped each run up, which says nothing of its config."""
        steady = (run.speed if run.learning.cycle_sec else None for run in runs)
        rates = [own.rate if own and not self._is_long(own) else math.nan for own in steady]
        usual = self.changes([run.config for run in runs]).speed
        excess = np.ma.masked_invalid(np.log(rates) - usual).anom().filled(0)
        return np.asarray(np.clip(excess, -_MOST_LUCK, _MOST_LUCK))

    def _points(self, configs: Sequence[Config], is_for_collecting: bool) -> Floats:
        """Leaves out the knobs that have no bearing, since a few noisy runs could not tell."""
        idle = {Role.LEARNING_RATE, *(_OF_LEARNING if is_for_collecting else ())}
        knobs = {k: own for k, own in self._knobs.items() if self._roles[k] not in idle}
        return coordinates(knobs, self._known, configs)[len(self._known) :]

    def _in_space(self, pairs: Sequence[tuple[Config, _Seen]]) -> list[tuple[Config, _Seen]]:
        """The space may have been edited since the runs."""
        current = ((self._space.with_new_knobs(config), own) for config, own in pairs)
        return [(config, own) for config, own in current if not self._space.exclusion(config)]

    def _is_long(self, run: SpeedMeasurement) -> bool:
        return run.measured_sec > self._long_sec

    def _comparable_values(self, run: SpeedMeasurement) -> dict[str, float]:
        """A long run's speed and time of collecting do not compare with those of short ones."""
        left_out = (RATE, _COLLECT) if self._is_long(run) else ()
        return {k: own for k, own in (run.metrics | _parts(run)).items() if k not in left_out}

    def _extra_collect_sec(self, long: Sequence[tuple[Config, SpeedMeasurement]]) -> float:
        """How much longer an env step took to collect in the long runs than in short ones."""
        points = self._points([config for config, _ in long], is_for_collecting=True)
        early = np.exp(self._models[_COLLECT].predict(points)[0])
        return max(float(np.median([_parts(run)[_COLLECT] for _, run in long] - early)), 0.0)

    def _fit(
        self, name: str, seen: Sequence[tuple[Config, dict[str, float]]]
    ) -> GaussianProcess | None:
        space = self._space
        logs: dict[str, tuple[Config, list[float]]] = {}
        for config, values in seen:
            if value := values.get(name) or space.declared_ratios(config).get(name):
                logs.setdefault(space.key(config), (config, []))[1].append(math.log(value))
        if not logs:
            return None
        points = self._points([config for config, _ in logs.values()], name == _COLLECT)
        means = np.array([fmean(own) for _, own in logs.values()])
        if name in (RATE, _COLLECT, _UPDATE):
            return GaussianProcess.fit(points, means, _TIME_NOISE, _TIME_PRIOR)
        return GaussianProcess.fit(points, means, _RATIO_NOISE, _RATIO_PRIOR)


def _parts(run: SpeedMeasurement) -> dict[str, float]:
    """The seconds of collecting an env step and of an update, where one process takes turns."""
    share = run.phase_share.get("learn", 0.0) + run.phase_share.get("replay", 0.0)
    if not (share and run.metrics.get(_UPDATES)) or run.learner_phase_share:
        return {}
    share = min(max(share, _LEAST_SHARE), 1 - _LEAST_SHARE)
    return {_COLLECT: (1 - share) / run.rate, _UPDATE: share / run.rate / run.metrics[_UPDATES]}


def _cycle_steps(run: LearningMeasurement) -> float:
    """A run that ended within its first cycle is taken to have been halfway through it."""
    learning = run.learning
    if not learning.cycle_sec:
        return 2 * learning.steps
    return learning.cycle_sec * (run.speed.rate if run.speed else learning.steps / learning.seconds)
