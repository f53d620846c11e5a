"""Predicts what a second of a config's run would show: its speed and its training per env step.

The time of an env step is that of collecting it, plus its updates times the time of one. Each part
depends on few knobs and in a simple way, so a run for each knob is enough to begin with.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

import numpy as np

from autotune.records.measurements import (
    RATE,
    TRAINING_RATIOS,
    Config,
    LearningMeasurement,
    SpeedMeasurement,
)
from autotune.space.roles import SCHEDULES, Role, guess_role
from autotune.space.values import is_number
from autotune.stats.gaussian_process import GaussianProcess, Prior
from autotune.stats.intervals import Floats
from autotune.tuning.coordinates import coordinates
from autotune.tuning.target.history import History
from autotune.tuning.target.part_times import (
    TIME_NOISE,
    TIME_PRIOR,
    Inputs,
    Part,
    collecting,
    fit_parts,
    updating,
)

_UPDATES, _SAMPLES = TRAINING_RATIOS
_CYCLE = "cycle_steps"
# Ratios and cycles are mostly products of knobs, and so linear in their logs.
_RATIO_PRIOR, _RATIO_NOISE = Prior(curvature=0.5, slope=1.0, remainder=0.02), 0.05
_LEAST_SHARE = 0.02
# How much a knob with each role bears on the time of collecting, and on that of an update, apart
# from the sharing of their fixed costs. Any other knob may bear on both in full.
_OF_LEARNING = (Role.BATCH, Role.MINIBATCHES, Role.EPOCHS, Role.UPDATES, Role.RATIO)
_OF_CYCLE, _OF_ENVS = (Role.ROLLOUT, Role.FREQUENCY), (Role.ENVS, Role.VECTOR_ENV)
_ON_COLLECTING = {
    **dict.fromkeys(_OF_LEARNING, 0),
    **dict.fromkeys(_OF_CYCLE, 0.25),
    Role.ENVS: 0.5,
}
_ON_UPDATING = dict.fromkeys((*_OF_LEARNING, *_OF_CYCLE, *_OF_ENVS), 0.25)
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
        self._roles = {name: _role(name) for name in knobs}
        runs = [(m.config, m) for m in history.run.speed_runs if m.ok]
        runs += [(trial.config, run) for trial in history.trials for run in trial.runs]
        runs = self._in_space(runs)
        # A run that ended before its first update shows nothing.
        runs = [(config, run) for config, run in runs if run.metrics.get(_UPDATES)] or runs
        shortest_sec = min(run.measured_sec for _, run in runs)
        self._long_sec = _LONG_FACTOR * max(shortest_sec, _SHORTEST_SEC)
        has_parts = all(_parts(run) for _, run in runs)
        seen = [(config, self._comparable_values(run)) for config, run in runs]
        if history.pilot and history.pilot.learning.cycle_sec:
            cycles = [(m.config, {_CYCLE: _cycle_steps(m)}) for m in history.runs if m.ok]
            seen += self._in_space(cycles)
        names = (*TRAINING_RATIOS, _CYCLE, *(() if has_parts else (RATE,)))
        self._models = {name: model for name in names if (model := self._fit(name, seen))}
        self._parts, self._later_sec = self._fit_parts(runs) if has_parts else ([], 0.0)

    def changes(self, configs: Sequence[Config]) -> Changes:
        every, zeros = [self._space.baseline, *configs], np.zeros(len(configs) + 1)
        points = self._points(every)
        predicted = {name: model.predict(points) for name, model in self._models.items()}
        updates, samples, cycle = (
            predicted.get(name, (zeros, zeros))[0] for name in (*TRAINING_RATIOS, _CYCLE)
        )
        if self._parts:
            inputs = zip(self._parts, self._inputs(every), strict=True)
            (collect, collect_doubt), (update, doubt) = (part.predict(own) for part, own in inputs)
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

    def _points(self, configs: Sequence[Config], bearing: Mapping[Role, float] = {}) -> Floats:
        """Narrows the knobs that have little bearing, since a few noisy runs could not tell."""
        widths = {**bearing, **dict.fromkeys((Role.LEARNING_RATE, *SCHEDULES), 0)}
        by_width: dict[float, dict[str, list[Any]]] = {}
        for name, role in self._roles.items():
            width = widths.get(role, 1) if role else 1
            by_width.setdefault(width, {})[name] = self._knobs[name]
        columns = [
            0.5 + width * (coordinates(knobs, self._known, configs)[len(self._known) :] - 0.5)
            for width, knobs in by_width.items()
        ]
        return np.hstack(columns)

    def _inputs(self, configs: Sequence[Config]) -> list[Inputs]:
        names = [name for name, role in self._roles.items() if role is Role.ENVS]
        names = [name for name in names if all(map(is_number, self._knobs[name]))]
        envs = np.log([math.prod(max(own[name], 1) for name in names) for own in configs])
        batches = np.zeros(len(configs))
        if _SAMPLES in self._models:
            points = self._points(configs)
            updates, samples = (self._models[name].predict(points)[0] for name in TRAINING_RATIOS)
            batches = samples - updates
        bearing = _ON_UPDATING if _SAMPLES in self._models else {}
        return [
            collecting(self._points(configs, _ON_COLLECTING), envs),
            updating(self._points(configs, bearing), batches),
        ]

    def _in_space(self, pairs: Sequence[tuple[Config, _Seen]]) -> list[tuple[Config, _Seen]]:
        """The space may have been edited since the runs."""
        current = ((self._space.with_new_knobs(config), own) for config, own in pairs)
        return [(config, own) for config, own in current if not self._space.exclusion(config)]

    def _is_long(self, run: SpeedMeasurement) -> bool:
        return run.measured_sec > self._long_sec

    def _comparable_values(self, run: SpeedMeasurement) -> dict[str, float]:
        """A long run's speed does not compare with those of short ones."""
        return {k: own for k, own in run.metrics.items() if k != RATE or not self._is_long(run)}

    def _fit_parts(
        self, runs: Sequence[tuple[Config, SpeedMeasurement]]
    ) -> tuple[list[Part], float]:
        """Also gives how much longer an env step took to collect in the long runs."""
        groups: dict[tuple[str, bool], tuple[Config, list[tuple[float, ...]]]] = {}
        for config, run in runs:
            key = self._space.key(config), self._is_long(run)
            groups.setdefault(key, (config, []))[1].append(_parts(run))
        logs = np.array([np.log(own).mean(axis=0) for _, own in groups.values()])
        counts = np.array([len(own) for _, own in groups.values()])
        is_long = np.array([is_long for _, is_long in groups])
        late, logs[is_long, 0] = logs[is_long, 0], math.nan
        inputs = self._inputs([config for config, _ in groups.values()])
        parts, slowing = fit_parts(inputs, logs, counts)
        if not is_long.any():
            return parts, 0.0
        early, _ = parts[0].predict(inputs[0].rows(is_long))
        return parts, max(float(np.median(np.exp(late - slowing[is_long]) - np.exp(early))), 0.0)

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
        points = self._points([config for config, _ in logs.values()])
        means = np.array([fmean(own) for _, own in logs.values()])
        if name == RATE:
            return GaussianProcess.fit(points, means, TIME_NOISE, TIME_PRIOR)
        return GaussianProcess.fit(points, means, _RATIO_NOISE, _RATIO_PRIOR)


def _role(name: str) -> Role | None:
    is_vector_env = re.search(r"vectori[sz]ation|vec(tor)?[-_]?env", name, re.IGNORECASE)
    return guess_role(name).role or (Role.VECTOR_ENV if is_vector_env else None)


def _parts(run: SpeedMeasurement) -> tuple[float, ...]:
    """The seconds of collecting an env step and of an update, where one process takes turns."""
    share = run.phase_share.get("learn", 0.0) + run.phase_share.get("replay", 0.0)
    if not (share and run.metrics.get(_UPDATES)) or run.learner_phase_share:
        return ()
    share = min(max(share, _LEAST_SHARE), 1 - _LEAST_SHARE)
    return (1 - share) / run.rate, share / run.rate / run.metrics[_UPDATES]


def _cycle_steps(run: LearningMeasurement) -> float:
    """A run that ended within its first cycle is taken to have been halfway through it."""
    learning = run.learning
    if not learning.cycle_sec:
        return 2 * learning.steps
    return learning.cycle_sec * (run.speed.rate if run.speed else learning.steps / learning.seconds)
