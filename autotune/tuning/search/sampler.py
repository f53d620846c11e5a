"""autotune's Optuna sampler, which takes the candidate with the highest expected improvement."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState
from scipy.special import log_ndtr

from autotune.records.measurements import Config
from autotune.stats.gaussian_process import GaussianProcess, Prior
from autotune.stats.intervals import Floats, expected_excess
from autotune.stats.pareto import front
from autotune.tuning.coordinates import coordinates
from autotune.tuning.search.study import Parameters

# Where the knobs' names tell nothing, the model needs this many random trials to beat chance.
_RANDOM_TRIALS = 2
# First guesses at the deviation of one measurement.
_OBJECTIVE_NOISE, _CONSTRAINT_NOISE = 0.1, 0.02
# However well its neighbours are known, a config may differ from them by this much.
_OBJECTIVE_NUGGET, _CONSTRAINT_NUGGET = 0.03, 0.01
_SPEED_PRIOR = Prior()
# On the other objectives, a lead of less than this does not extend the front.
_SAME_LEVEL = 0.05
_DRAWS = 16
# Speed often rises towards what runs out of memory, which would draw trial after trial there. So a
# config with a smaller chance of running is tried only when no other is left.
_LEAST_CHANCE, _LAST_RESORT = 0.4, -1e6


class Aim(Enum):
    FASTEST = "the fastest config"
    SAME_TRAINING = "the fastest config that trains as the baseline does"
    FRONT = "the rest of the Pareto front"


@dataclass(frozen=True)
class Knowledge:
    """What the study does not hold. Each array has a value for each measured trial or candidate."""

    measured_guesses: Floats  # of the log speed
    candidate_guesses: Floats
    variances: Floats  # of the measured log speeds
    keeps_guard: Floats  # each candidate's chance
    keeps_training: Floats
    has_same_training: Sequence[bool]  # of the measured trials


class CandidateSampler(optuna.samplers.BaseSampler):
    """It takes every objective to be maximised.

    Optuna's own samplers ignore failed trials, repeat configs and know nothing of rules. This one
    learns where trials fail, avoids those that are running, and proposes only a given candidate.
    It serves the first of ``aims`` whose expected gain in log speed reaches its amount.
    """

    def __init__(
        self,
        parameters: Parameters,
        candidates: Sequence[Config],
        knowledge: Knowledge,
        aims: Mapping[Aim, float],
        rng: random.Random,
    ) -> None:
        self._parameters, self._candidates, self._rng = parameters, candidates, rng
        self._knowledge, self._aims = knowledge, aims
        self.expects_gain = True  # False if its proposal reaches none of those amounts

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self._parameters.distributions

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        trials = [t for t in study.get_trials(deepcopy=False) if t.number != trial.number]
        finished = sum(t.state.is_finished() for t in trials)
        if finished <= _RANDOM_TRIALS and not self._knowledge.candidate_guesses.any():
            return self._parameters.of(self._rng.choice(self._candidates))
        known = [self._parameters.point(t.params) for t in trials]
        points = coordinates(self._parameters.values, known, self._candidates)
        acquisition = _Acquisition(points, trials, self._knowledge, self._rng)
        best = {}
        for aim, least_gain in self._aims.items():
            scores = acquisition.log_gains(aim)
            best[aim] = self._parameters.of(self._candidates[int(np.argmax(scores))])
            if scores.max() >= np.log(least_gain):
                return best[aim]
        self.expects_gain = False
        return best[Aim.FASTEST]

    def sample_independent(self, *_: Any, **__: Any) -> Any:
        raise AssertionError("every parameter is sampled together with the others")


class _Acquisition:
    """Scores the candidates. ``points`` has a row for each of the trials, and then for those."""

    def __init__(
        self, points: Floats, trials: list[FrozenTrial], knowledge: Knowledge, rng: random.Random
    ) -> None:
        self._points, self._candidates = points[: len(trials)], points[len(trials) :]
        self._finished = np.array([trial.state.is_finished() for trial in trials])
        self._complete = np.array([trial.state is TrialState.COMPLETE for trial in trials])
        self._measured = [trial for trial in trials if trial.state is TrialState.COMPLETE]
        self._knowledge, self._rng = knowledge, np.random.default_rng(rng.getrandbits(32))

    def log_gains(self, aim: Aim) -> Floats:
        """The chance that each runs and keeps the constraints, times its expected improvement."""
        knowledge = self._knowledge
        rivals = np.array([max(t.constraints.values(), default=0) <= 0 for t in self._measured])
        chance = knowledge.keeps_guard
        if aim is Aim.SAME_TRAINING:
            rivals, chance = rivals & knowledge.has_same_training, knowledge.keeps_training
        gains = self._improvement(rivals, aim is Aim.FRONT) if rivals.any() else 1.0
        return np.asarray(self._log_chance_to_count + np.log(chance * gains + 1e-300))

    @cached_property
    def _log_chance_to_count(self) -> Floats:
        failures = np.where(self._complete[self._finished], -1.0, 1.0)
        scores = self._log_chance(self._finished, failures)
        scores[scores < np.log(_LEAST_CHANCE)] += _LAST_RESORT
        names = {name for trial in self._measured for name in trial.constraints}
        for name in sorted(name for name in names if not name.startswith("guard.")):
            excesses = np.array([trial.constraints.get(name, 0.0) for trial in self._measured])
            scores += self._log_chance(self._complete, excesses)
        return scores

    def _log_chance(self, rows: Any, excesses: Floats) -> Floats:
        """The log of the chance that each candidate's excess is at most 0."""
        if excesses.max() <= 0:  # with no violation, a fit would teach too little for its time
            return np.zeros(len(self._candidates))
        model = GaussianProcess.fit(self._points[rows], excesses, _CONSTRAINT_NOISE)
        mean, deviation = model.predict(self._candidates)
        return np.asarray(log_ndtr(-mean / np.hypot(deviation, _CONSTRAINT_NUGGET)))

    @cached_property
    def _speed(self) -> GaussianProcess:
        """Of what the guesses miss."""
        knowledge = self._knowledge
        missed = np.array([t.values[0] for t in self._measured]) - knowledge.measured_guesses
        points = self._points[self._complete]
        return GaussianProcess.fit(
            points, missed, _OBJECTIVE_NOISE / 2, _SPEED_PRIOR, knowledge.variances
        )

    def _improvement(self, rivals: Any, on_front: bool) -> Floats:
        """The expected gain in speed over the best rival, or the best as good in all else."""
        points, unmeasured = self._points[self._complete], self._points[~self._complete]
        speed, others = self._speed, []
        if on_front:
            _, *columns = np.array([trial.values for trial in self._measured]).T
            others = [GaussianProcess.fit(points, own, _OBJECTIVE_NOISE) for own in columns]
        levels = np.array([model.predict(points[rivals])[0] for model in (speed, *others)]).T
        levels[:, 0] += self._knowledge.measured_guesses[rivals]
        if len(unmeasured):  # nothing more is to be learned at a failed or a running trial
            speed = speed.with_points(unmeasured, speed.predict(unmeasured)[0])
        leaders = levels[sorted(front(list(map(tuple, levels))))]
        draws = _DRAWS if others else 1
        as_good = np.ones((len(leaders), draws, len(self._candidates)), bool)
        for column, model in enumerate(others, start=1):
            mean, deviation = model.predict(self._candidates)
            drawn = mean + deviation * self._rng.standard_normal((draws, 1))
            as_good &= leaders[:, column, None, None] + _SAME_LEVEL >= drawn
        bars = np.where(as_good, leaders[:, 0, None, None], levels[:, 0].min()).max(axis=0)
        mean, deviation = speed.predict(self._candidates)
        mean += self._knowledge.candidate_guesses
        gains = expected_excess(mean - bars, np.hypot(deviation, _OBJECTIVE_NUGGET))
        return np.asarray(gains.mean(axis=0))
