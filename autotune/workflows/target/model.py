"""Predicts a config's time to the target.

The log of that time is the log of the env steps that it needs, less the log of its speed. Speed and
the training per env step are known precisely from a second of any run. From them and the learning
rate comes a first guess, and the noisy learning runs have to correct only that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr

from autotune.config.values import in_order, is_number
from autotune.records import RATE, TRAINING_RATIOS, Config, LearningMeasurement
from autotune.stats.gaussian_process import GaussianProcess, Prior
from autotune.stats.intervals import Floats
from autotune.workflows.coordinates import coordinates
from autotune.workflows.learning_rates import learning_rate_names
from autotune.workflows.target.history import PAST_TARGET, History

# The first guess. With half the updates per env step, a config needs 2 ** 0.35 times the env steps,
# and with half the samples 2 ** 0.15 times. Far from the baseline, it needs more than that.
_UPDATES_POWER, _SAMPLES_POWER, _RATIO_BEND, _DISTANCE_BEND = 0.35, 0.15, 0.03, 0.1
# Defaults are cautious, so a higher rate helps, up to about 4 times the baseline's. That optimum
# moves with the square root of the batch (Hilton et al., 2021).
_RATE_POWER, _RATE_BEND = 0.35, 0.12
# A policy improves only so much in one cycle of collecting and updating. If the baseline needs this
# many cycles, half of its env steps are taken to grow with the length of a cycle.
_FEW_CYCLES = 25
_CYCLE = "cycle_steps"
# A config as far from any that has reached the target as a knob's whole range is this much riskier.
_RISK = 0.4

# Ratios and cycles are mostly products of knobs, and so linear in their logs.
_RATIO_PRIOR = Prior(curvature=0.5, slope=1.0, remainder=0.03)
_SPEED_PRIOR = Prior(curvature=0.5, slope=0.2, remainder=0.1)
_LEARNING_PRIOR = Prior(curvature=2.0, slope=0.05, remainder=0.2, width=1.0)
_SPEED_NOISE, _SEED_NOISE, _LABEL_NOISE = 0.07, 0.25, 0.3
# However well its neighbours are known, a config that has not been trained may differ by this much.
_NUGGET = 0.08


@dataclass(frozen=True)
class Prediction:
    """Each array has a value for each config."""

    log_sec: Floats
    deviation: Floats
    speed_deviation: Floats
    log_chance: Floats  # that it runs, keeps the limits, and goes on learning past the target


class TimeModel:
    """``pending`` are running. They count as if they had turned out as predicted."""

    def __init__(self, history: History, pending: Sequence[Config] = ()) -> None:
        self._history, space = history, history.space
        self._values = {k: in_order([*own, space.baseline[k]]) for k, own in space.knobs.items()}
        self._trials = [trial for trial in history.trials if not trial.exclusion]
        self._known = [trial.config for trial in self._trials]
        self._speeds = self._fit_speeds()
        self._obstacles = list(filter(None, (self._fit_limits(), self._fit_past_target())))
        runs = [(own, run) for own in self._known for run in history.training_runs(own)]
        configs = [config for config, _ in runs]
        estimates = [history.usual.estimate(run.learning) for _, run in runs]
        self._learning = GaussianProcess.fit(
            self._points(configs),
            np.array([own.log_sec for own in estimates]) - self._first_guess(configs)[0],
            _SEED_NOISE,
            _LEARNING_PRIOR,
            np.array([own.variance for own in estimates]),
        )
        if pending:
            points = self._points(pending)
            self._learning = self._learning.with_points(points, self._learning.predict(points)[0])

    def predict(self, configs: Sequence[Config]) -> Prediction:
        points, (guess, speed_deviation) = self._points(configs), self._first_guess(configs)
        correction, deviation = self._learning.predict(points)
        is_new = np.array([not self._history.training_runs(config) for config in configs])
        log_chance = np.zeros(len(configs))
        for model in self._obstacles:
            excess, doubt = model.predict(points)
            log_chance += log_ndtr(-excess / np.hypot(doubt, _LABEL_NOISE))
        deviation = np.hypot(deviation, is_new * _NUGGET)
        return Prediction(guess + correction, deviation, speed_deviation, log_chance)

    def risk(self, configs: Sequence[Config]) -> Floats:
        """To be added to the log of the time, since a long leap is seldom as good as predicted."""
        proven = [trial.config for trial in self._trials if trial.eligible or trial.is_baseline]
        squares = cdist(self._points(configs), self._points(proven), "sqeuclidean")
        return np.asarray(_RISK * squares.min(axis=1))

    def _points(self, configs: Sequence[Config]) -> Floats:
        return coordinates(self._values, self._known, configs)[len(self._known) :]

    def _fit_speeds(self) -> dict[str, GaussianProcess]:
        """Of the log of each metric. A run that ended before its first update shows nothing."""
        history, space = self._history, self._history.space
        runs = [(m.config, m.metrics) for m in history.run.speed_runs if m.ok]
        runs += [(trial.config, run.metrics) for trial in self._trials for run in trial.runs]
        runs = [run for run in runs if TRAINING_RATIOS[0] in run[1]] or runs
        if history.pilot and history.pilot.learning.cycle_sec:
            runs += [(m.config, {_CYCLE: _cycle_steps(m)}) for m in history.runs if m.ok]
        runs = [(space.with_new_knobs(own), metrics) for own, metrics in runs]
        runs = [(config, metrics) for config, metrics in runs if not space.exclusion(config)]
        models = {}
        for name in (RATE, *TRAINING_RATIOS, _CYCLE):
            logs: dict[str, tuple[Config, list[float]]] = {}
            for config, metrics in runs:
                if value := metrics.get(name) or space.declared_ratios(config).get(name):
                    logs.setdefault(space.key(config), (config, []))[1].append(math.log(value))
            if logs:
                points = self._points([config for config, _ in logs.values()])
                values = np.array([fmean(own) for _, own in logs.values()])
                prior = _SPEED_PRIOR if name == RATE else _RATIO_PRIOR
                models[name] = GaussianProcess.fit(points, values, _SPEED_NOISE, prior)
        return models

    def _fit_limits(self) -> GaussianProcess | None:
        """A failure counts as a broken limit."""
        excesses = [
            max((c.excess for c in t.constraints if c.name != PAST_TARGET), default=-1.0)
            if t.runs
            else 1.0
            for t in self._trials
        ]
        return self._fit_obstacle(self._known, [1.0 if own > 0 else -1.0 for own in excesses])

    def _fit_past_target(self) -> GaussianProcess | None:
        history = self._history
        checked = [(own, past) for own in self._known if (past := history.past_target(own))]
        configs = [history.space.baseline, *(config for config, _ in checked)]
        return self._fit_obstacle(configs, [-1, *(-1 if past.holds else 1 for _, past in checked)])

    def _fit_obstacle(self, configs: list[Config], labels: list[float]) -> GaussianProcess | None:
        if max(labels) < 0:
            return None
        return GaussianProcess.fit(self._points(configs), np.array(labels, float), _LABEL_NOISE)

    def _first_guess(self, configs: Sequence[Config]) -> tuple[Floats, Floats]:
        """The log of the time over the baseline's, and the deviation of the speed in it."""
        baseline = self._history.space.baseline
        points = self._points([baseline, *configs])
        changes = dict.fromkeys((RATE, *TRAINING_RATIOS, _CYCLE), np.zeros(len(configs)))
        deviation = np.zeros(len(configs))
        for name, model in self._speeds.items():
            logs, doubt = model.predict(points)
            changes[name] = logs[1:] - logs[0]
            deviation = doubt[1:] if name == RATE else deviation
        speed, updates, samples, cycle = changes.values()
        if not self._speeds.keys() & TRAINING_RATIOS:  # any gain may then come from training less
            speed = speed / 2
        guess = -speed - _UPDATES_POWER * updates - _SAMPLES_POWER * samples
        guess += _RATIO_BEND * (updates**2 + samples**2)
        guess += _DISTANCE_BEND * ((points[1:] - points[0]) ** 2).sum(axis=1)
        pilot = self._history.pilot
        if pilot and (cycle_sec := pilot.learning.cycle_sec):
            share = _FEW_CYCLES / (_FEW_CYCLES + self._history.baseline_sec / cycle_sec)
            guess += np.log(1 - share + share * np.exp(cycle))
        if (rate := self._learning_rate_change(configs)) is not None:
            batch = samples - updates if self._speeds.keys() >= {*TRAINING_RATIOS} else 0.0
            guess += -_RATE_POWER * rate + _RATE_BEND * (rate - batch / 2) ** 2
        return guess, deviation

    def _learning_rate_change(self, configs: Sequence[Config]) -> Floats | None:
        """The log of each config's rate over the baseline's. Of several rates, it is the mean."""
        baseline, changes = self._history.space.baseline, []
        for name in learning_rate_names(baseline):
            rates = [config[name] for config in (baseline, *configs)]
            if all(is_number(rate) and rate > 0 for rate in rates):
                changes.append(np.log(np.array(rates[1:], float) / rates[0]))
        return np.mean(changes, axis=0) if changes else None


def _cycle_steps(run: LearningMeasurement) -> float:
    """A run that ended within its first cycle is taken to have been halfway through it."""
    learning = run.learning
    if not learning.cycle_sec:
        return 2 * learning.steps
    return learning.cycle_sec * (run.speed.rate if run.speed else learning.steps / learning.seconds)
