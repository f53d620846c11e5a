"""Predicts a config's time to the target.

The log of that time is the log of the env steps that it needs, less the log of its speed. Speed and
the training per env step are known precisely from a second of any run. From them and the learning
rate comes a first guess, and the noisy learning runs have to correct only that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr

from autotune.config.values import in_order, is_number
from autotune.records import Config
from autotune.stats.gaussian_process import GaussianProcess, Prior
from autotune.stats.intervals import Floats, pooled_squares
from autotune.workflows.coordinates import coordinates
from autotune.workflows.target.first_guess import by_ratios, first_guess
from autotune.workflows.target.history import PAST_TARGET, History
from autotune.workflows.target.speeds import Changes, SpeedModel

# The guess worsens with the square of the distance from the baseline, in ranges of knobs.
_DISTANCE_BEND = 0.2
# A config as far from any that has reached the target as a knob's whole range is this much riskier.
_RISK = 0.15

_LEARNING_PRIOR = Prior(curvature=2.0, slope=0.05, remainder=0.2, width=1.0)
_SEED_NOISE, _LABEL_NOISE = 0.35, 0.3
# However well its neighbours are known, a config that has not been trained may differ by this much.
_NUGGET = 0.05
# What less training costs is the least sure part of the guess: nothing for a DQN that waits for its
# epsilon to fall, and almost in proportion for SAC. So that part is scaled by a factor with this
# deviation. One run is off from the guess by the second figure for other reasons.
_SCALE_DEVIATION, _GUESS_DEVIATION = 0.5, 0.5
# A config is of use only if this many runs in a row reach the target before the script ends.
_RUNS_TO_PROVE = 3


@dataclass(frozen=True)
class Prediction:
    """Each array has a value for each config."""

    log_sec: Floats
    deviation: Floats
    speed_deviation: Floats
    log_chance: Floats  # that it runs, keeps the limits, arrives before it ends, and holds up


class TimeModel:
    """``pending`` are running. They count as if they had turned out as predicted."""

    def __init__(self, history: History, pending: Sequence[Config] = ()) -> None:
        self._history, space = history, history.space
        self._values = {k: in_order([*own, space.baseline[k]]) for k, own in space.knobs.items()}
        self._trials = [trial for trial in history.trials if not trial.exclusion]
        self._known = [trial.config for trial in self._trials]
        self._speeds = SpeedModel(history, self._points)
        self._obstacles = list(filter(None, (self._fit_limits(), self._fit_past_target())))
        runs = [(own, run) for own in self._known for run in history.training_runs(own)]
        configs = [config for config, _ in runs]
        estimates = [history.usual.estimate(run.learning) for _, run in runs]
        logs = np.log(np.exp([own.log_sec for own in estimates]) + self._extra_start_sec(configs))
        guess, changes = self._first_guess(configs)
        costs, errors = self._less_training_cost(changes), logs - guess
        self._cost_correction = _LinearCorrection(costs, errors)
        self._learning = GaussianProcess.fit(
            self._points(configs),
            errors - self._cost_correction.mean(costs),
            self._seed_noise(),
            _LEARNING_PRIOR,
            np.array([own.variance for own in estimates]),
        )
        if pending:
            points = self._points(pending)
            self._learning = self._learning.with_points(points, self._learning.predict(points)[0])

    def predict(self, configs: Sequence[Config]) -> Prediction:
        points, (guess, changes) = self._points(configs), self._first_guess(configs)
        correction, deviation = self._learning.predict(points)
        costs = self._less_training_cost(changes)
        log_sec = guess + self._cost_correction.mean(costs) + correction
        is_new = np.array([not self._history.training_runs(config) for config in configs])
        log_chance = np.zeros(len(configs))
        for model in self._obstacles:
            excess, doubt = model.predict(points)
            log_chance += log_ndtr(-excess / np.hypot(doubt, _LABEL_NOISE))
        untried_deviation = np.hypot(_NUGGET, self._cost_correction.deviation(costs))
        deviation = np.hypot(deviation, is_new * untried_deviation)
        if last_step := self._history.last_step:
            rate = self._history.trial_of(self._history.space.baseline).rate
            room = math.log(last_step / rate) - changes.speed - log_sec
            log_chance += _RUNS_TO_PROVE * log_ndtr(room / np.hypot(deviation, _SEED_NOISE))
        return Prediction(log_sec, deviation, changes.speed_deviation, log_chance)

    def risk(self, configs: Sequence[Config]) -> Floats:
        """To be added to the log of the time, since a long leap is seldom as good as predicted."""
        proven = [trial.config for trial in self._trials if trial.eligible or trial.is_baseline]
        return np.asarray(_RISK * self._squared_distances(configs, proven).min(axis=1))

    def _less_training_cost(self, changes: Changes) -> Floats:
        """The part of the guess that is due to training less per env step than the baseline.

        It is 0 for a config that trains more: a high cost of less does not show that more pays.
        """
        return np.maximum(by_ratios(self._history, changes), 0)

    def _squared_distances(self, configs: Sequence[Config], others: Sequence[Config]) -> Floats:
        """In ranges of knobs. Another choice, such as a faster kind of env, is no long leap."""
        sizes = {k: own for k, own in self._values.items() if all(map(is_number, own))}
        points = (coordinates(sizes, [], own) for own in (configs, others))
        return np.asarray(cdist(*points, "sqeuclidean"))

    def _extra_start_sec(self, configs: Sequence[Config]) -> Floats:
        return np.array([self._history.extra_start_sec(config) for config in configs])

    def _seed_noise(self) -> float:
        """The deviation between repeated runs. The usual one counts as one more repeat."""
        history = self._history
        times = (map(history.time_of, history.training_runs(own)) for own in self._known)
        squares, freedom = pooled_squares([list(map(math.log, filter(None, own))) for own in times])
        return math.sqrt((squares + _SEED_NOISE**2) / (freedom + 1))

    def _first_guess(self, configs: Sequence[Config]) -> tuple[Floats, Changes]:
        """The log of the time over the baseline's, and the changes that it rests on."""
        history, changes = self._history, self._speeds.changes(configs)
        distance = _DISTANCE_BEND * self._squared_distances(configs, [history.space.baseline])[:, 0]
        return first_guess(history, configs, changes) + distance, changes

    def _points(self, configs: Sequence[Config]) -> Floats:
        return coordinates(self._values, self._known, configs)[len(self._known) :]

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


class _LinearCorrection:
    """The guess's errors as a line over one part of it, with a slope that is shrunk towards 0.

    The Gaussian process knows only single knobs, of which several set the training together.
    """

    def __init__(self, parts: Floats, errors: Floats) -> None:
        self._centre = parts.mean()
        centred = parts - self._centre
        self._weight = centred @ centred + (_GUESS_DEVIATION / _SCALE_DEVIATION) ** 2
        self._slope = centred @ errors / self._weight

    def mean(self, parts: Floats) -> Floats:
        return np.asarray(self._slope * (parts - self._centre))

    def deviation(self, parts: Floats) -> Floats:
        return np.asarray(_GUESS_DEVIATION * abs(parts - self._centre) / np.sqrt(self._weight))
