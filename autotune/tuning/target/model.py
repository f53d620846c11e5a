"""Predicts a config's time to the target.

The log of that time is the log of the env steps that it needs, less the log of its speed. Speed and
the training per env step are known precisely from a second of any run. So the noisy learning runs
have to decide only the few parameters of a scaling law, and a Gaussian process for what it misses.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr

from autotune.records.measurements import Config
from autotune.space.roles import SCHEDULES, guess_role
from autotune.space.values import in_order, is_number
from autotune.stats.gaussian_process import GaussianProcess, Prior
from autotune.stats.intervals import Floats, pooled_squares
from autotune.tuning.coordinates import coordinates
from autotune.tuning.target.history import PAST_TARGET, History
from autotune.tuning.target.law_fit import LawDoubt, fit_law
from autotune.tuning.target.scaling_law import ScalingLaw
from autotune.tuning.target.speeds import SpeedModel

# A knob that the law knows nothing of is taken to be best near the baseline. The log of the time
# grows by this with the square of the distance from there, in ranges of knobs. It also holds for
# a schedule, since the law knows what a shorter one saves, and not where that starts to harm.
_DISTANCE_BEND = 0.2
# A config as far from any that has reached the target as a knob's whole range is this much riskier.
_RISK = 0.15

_LEARNING_PRIOR = Prior(curvature=2.0, slope=0.015, remainder=0.08, width=1.0)
# This change in the log of the updates per env step, or of a cycle, counts as a knob's range.
_TRAINING_RANGE = 4.0
_SEED_NOISE, _LABEL_NOISE = 0.35, 0.3
# However well its neighbours are known, a config that has not been trained may differ by this much.
_NUGGET = 0.05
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
        self._speeds = SpeedModel(history, self._values, self._known)
        self._obstacles = list(filter(None, (self._fit_limits(), self._fit_past_target())))
        runs = [(own, run) for own in self._known for run in history.training_runs(own)]
        configs = [config for config, _ in runs]
        estimates = [history.usual.estimate(run.learning) for _, run in runs]
        logs = np.log(np.exp([own.log_sec for own in estimates]) + self._extra_start_sec(configs))
        logs += self._speeds.luck([run for _, run in runs])
        logs -= self._distance_cost(configs)
        (points, law), noise = self._place(configs), self.seed_noise
        variances = np.array([own.variance for own in estimates])
        usual = GaussianProcess(
            points, logs, _LEARNING_PRIOR.weights(points.shape[1], noise), variances
        )
        self._offsets, left = fit_law(law, usual, np.array([own.is_least for own in estimates]))
        self._learning = GaussianProcess.fit(points, left, noise, _LEARNING_PRIOR, variances)
        if pending:
            points, law = self._place([*configs, *pending])
            points = points[len(configs) :]
            self._learning = self._learning.with_points(points, self._learning.predict(points)[0])
        self._doubt = LawDoubt(law, self._offsets, self._learning)

    def predict(self, configs: Sequence[Config]) -> Prediction:
        points, law = self._place(configs)
        changes = law.changes
        correction, deviation = self._learning.predict(points)
        log_sec = law.log_times(self._offsets) + self._distance_cost(configs) + correction
        law_variance = self._doubt.variance(law, points)
        is_new = np.array([not self._history.training_runs(config) for config in configs])
        log_chance = np.zeros(len(configs))
        for model in self._obstacles:
            excess, doubt = model.predict(self._points(configs))
            log_chance += log_ndtr(-excess / np.hypot(doubt, _LABEL_NOISE))
        deviation = np.sqrt(deviation**2 + law_variance + is_new * _NUGGET**2)
        if last_step := self._history.last_step:
            rate = self._history.trial_of(self._history.space.baseline).rate
            room = math.log(last_step / rate) - changes.speed - log_sec
            log_chance += _RUNS_TO_PROVE * log_ndtr(room / np.hypot(deviation, _SEED_NOISE))
        return Prediction(log_sec, deviation, changes.speed_deviation, log_chance)

    def risk(self, configs: Sequence[Config]) -> Floats:
        """To be added to the log of the time, since a long leap is seldom as good as predicted."""
        proven = [trial.config for trial in self._trials if trial.eligible or trial.is_baseline]
        return np.asarray(
            _RISK * self._squared_distances(configs, proven, self._values).min(axis=1)
        )

    def _place(self, configs: Sequence[Config]) -> tuple[Floats, ScalingLaw]:
        """The configs' points, and their law. Configs that train alike lie close together."""
        changes = self._speeds.changes(configs)
        training = 0.5 + np.array([changes.updates, changes.cycle_steps]).T / _TRAINING_RANGE
        law = ScalingLaw(self._history, configs, changes)
        return np.hstack([self._points(configs), training]), law

    def _distance_cost(self, configs: Sequence[Config]) -> Floats:
        unknown = [name for name in self._values if guess_role(name).role in (None, *SCHEDULES)]
        baseline = [self._history.space.baseline]
        return _DISTANCE_BEND * self._squared_distances(configs, baseline, unknown)[:, 0]

    def _squared_distances(
        self, configs: Sequence[Config], others: Sequence[Config], knobs: Iterable[str]
    ) -> Floats:
        """In ranges of knobs. Another choice, such as a faster kind of env, is no long leap."""
        sizes = {k: self._values[k] for k in knobs if all(map(is_number, self._values[k]))}
        points = (coordinates(sizes, [], own) for own in (configs, others))
        return np.asarray(cdist(*points, "sqeuclidean"))

    def _extra_start_sec(self, configs: Sequence[Config]) -> Floats:
        return np.array([self._history.extra_start_sec(config) for config in configs])

    @cached_property
    def seed_noise(self) -> float:
        """The deviation between repeated runs. The usual one counts as one more repeat."""
        history = self._history
        times = (map(history.time_of, history.training_runs(own)) for own in self._known)
        squares, freedom = pooled_squares([list(map(math.log, filter(None, own))) for own in times])
        return math.sqrt((squares + _SEED_NOISE**2) / (freedom + 1))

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
