"""autotune's Optuna sampler, which takes the candidate with the highest expected improvement."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState
from scipy.special import log_ndtr

from autotune.records import Config
from autotune.stats.gaussian_process import GaussianProcess
from autotune.stats.intervals import Floats, expected_excess
from autotune.stats.pareto import front
from autotune.workflows.coordinates import coordinates
from autotune.workflows.search.study import Parameters

# The model does better than chance once the baseline and this many random trials are known.
_RANDOM_TRIALS = 2
# First guesses at the deviation of one measurement.
_OBJECTIVE_NOISE, _CONSTRAINT_NOISE = 0.1, 0.02
# However well its neighbours are known, a config may differ from them by this much.
_OBJECTIVE_NUGGET, _CONSTRAINT_NUGGET = 0.03, 0.01
# On the other objectives, a lead of less than this does not extend the front.
_SAME_LEVEL = 0.05
_DRAWS = 16
# Speed often rises towards what runs out of memory, which would draw trial after trial there. So a
# config with a smaller chance of running is tried only when no other is left.
_LEAST_CHANCE, _LAST_RESORT = 0.4, -1e6


class CandidateSampler(optuna.samplers.BaseSampler):
    """It takes every objective to be maximised.

    Optuna's own samplers ignore failed trials, repeat configs and know nothing of rules. This one
    learns where trials fail, avoids those that are running, and proposes only a given candidate.
    """

    def __init__(
        self, parameters: Parameters, candidates: Sequence[Config], rng: random.Random
    ) -> None:
        self._parameters, self._candidates, self._rng = parameters, candidates, rng

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self._parameters.distributions

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        trials = [t for t in study.get_trials(deepcopy=False) if t.number != trial.number]
        finished = sum(t.state.is_finished() for t in trials)
        if finished <= _RANDOM_TRIALS or len(self._candidates) == 1:
            return self._parameters.of(self._rng.choice(self._candidates))
        known = [self._parameters.point(t.params) for t in trials]
        points = coordinates(self._parameters.values, known, self._candidates)
        acquisition = _Acquisition(points[: len(known)], points[len(known) :], trials)
        scores = acquisition.log_scores(self._rng)
        return self._parameters.of(self._candidates[int(np.argmax(scores))])

    def sample_independent(self, *_: Any, **__: Any) -> Any:
        raise AssertionError("every parameter is sampled together with the others")


class _Acquisition:
    """Scores the candidates. ``points`` has a row for each of the trials."""

    def __init__(self, points: Floats, candidates: Floats, trials: list[FrozenTrial]) -> None:
        self._points, self._candidates = points, candidates
        self._finished = np.array([trial.state.is_finished() for trial in trials])
        self._complete = np.array([trial.state is TrialState.COMPLETE for trial in trials])
        self._measured = [trial for trial in trials if trial.state is TrialState.COMPLETE]

    def log_scores(self, rng: random.Random) -> Floats:
        """The chance that each runs and keeps the constraints, times its expected improvement."""
        failures = np.where(self._complete[self._finished], -1.0, 1.0)
        scores = self._log_chance(self._finished, failures)
        scores[scores < np.log(_LEAST_CHANCE)] += _LAST_RESORT
        for name in sorted({name for trial in self._measured for name in trial.constraints}):
            excesses = np.array([trial.constraints.get(name, 0.0) for trial in self._measured])
            scores += self._log_chance(self._complete, excesses)
        feasible = [max(trial.constraints.values(), default=0) <= 0 for trial in self._measured]
        if any(feasible):
            generator = np.random.default_rng(rng.getrandbits(32))
            scores += np.log(self._improvement(feasible, generator) + 1e-300)
        return scores

    def _log_chance(self, rows: Any, excesses: Floats) -> Floats:
        """The log of the chance that each candidate's excess is at most 0."""
        if excesses.max() <= 0:  # with no violation, a fit would teach too little for its time
            return np.zeros(len(self._candidates))
        model = GaussianProcess.fit(self._points[rows], excesses, _CONSTRAINT_NOISE)
        mean, deviation = model.predict(self._candidates)
        return np.asarray(log_ndtr(-mean / np.hypot(deviation, _CONSTRAINT_NUGGET)))

    def _improvement(self, feasible: list[bool], rng: np.random.Generator) -> Floats:
        """The expected gain in the first objective, over the best trial as good in the others."""
        points, unmeasured = self._points[self._complete], self._points[~self._complete]
        values = np.array([trial.values for trial in self._measured])
        first, *others = (GaussianProcess.fit(points, own, _OBJECTIVE_NOISE) for own in values.T)
        levels = np.array([model.predict(points[feasible])[0] for model in (first, *others)]).T
        worst, best = levels[:, 0].min(), levels[:, 0].max()
        if len(unmeasured):  # no gain is to be expected at a failed or a running trial
            first = first.with_points(unmeasured, np.minimum(first.predict(unmeasured)[0], best))
        leaders = levels[sorted(front(list(map(tuple, levels))))]
        draws = _DRAWS if others else 1
        as_good = np.ones((len(leaders), draws, len(self._candidates)), bool)
        for column, model in enumerate(others, start=1):
            mean, deviation = model.predict(self._candidates)
            drawn = mean + deviation * rng.standard_normal((draws, 1))
            as_good &= leaders[:, column, None, None] + _SAME_LEVEL >= drawn
        bars = np.where(as_good, leaders[:, 0, None, None], worst).max(axis=0)
        mean, deviation = first.predict(self._candidates)
        gains = expected_excess(mean - bars, np.hypot(deviation, _OBJECTIVE_NUGGET))
        return np.asarray(gains.mean(axis=0))
