"""An Optuna sampler that chooses among given candidates, by their expected improvement."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState
from scipy.special import log_ndtr

from autotune.analysis.pareto import front
from autotune.analysis.statistics import Floats, expected_excess
from autotune.study.surrogate import Surrogate

# First guesses at the deviation of one measurement.
_OBJECTIVE_NOISE, _CONSTRAINT_NOISE = 0.1, 0.02
# However well its neighbours are known, a config may differ from them by this much.
_OBJECTIVE_QUIRK, _CONSTRAINT_QUIRK = 0.03, 0.01
# On the other objectives, a lead of less than this does not extend the front.
_SAME_LEVEL = 0.05
_DRAWS = 16
# Speed often rises towards what runs out of memory, which would draw trial after trial there. So a
# config with a smaller chance to run is tried only when no other is left.
_LEAST_CHANCE, _LAST_RESORT = 0.4, -1e6


class CandidateSampler(optuna.samplers.BaseSampler):
    """Parameters lie between 0 and 1, and every objective is maximised.

    Optuna's samplers pass over failed trials, repeat configs and know nothing of rules. This one
    learns where trials fail, keeps away from running ones, and offers only a candidate.
    """

    def __init__(self, candidates: Floats, seed: int) -> None:
        self.distributions: dict[str, BaseDistribution] = {
            str(column): FloatDistribution(0, 1) for column in range(candidates.shape[1])
        }
        self.chosen = 0  # the index of the latest candidate that was sampled
        self._candidates, self._rng = candidates, np.random.default_rng(seed)

    def params(self, point: Floats) -> dict[str, float]:
        return dict(zip(self.distributions, point.tolist(), strict=True))

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        trials = [t for t in study.get_trials(deepcopy=False) if t.number != trial.number]
        measured = [t for t in trials if t.state is TrialState.COMPLETE]
        scores = self._log_chance(trials, measured)
        feasible = [max(t.constraints.values(), default=0) <= 0 for t in measured]
        if any(feasible):
            unmeasured = self._points([t for t in trials if t.state is not TrialState.COMPLETE])
            scores += np.log(self._improvement(measured, feasible, unmeasured) + 1e-300)
        self.chosen = int(np.argmax(scores))
        return self.params(self._candidates[self.chosen])

    def sample_independent(self, *_: Any, **__: Any) -> Any:
        raise AssertionError("every parameter is sampled with the others")

    def _points(self, trials: Sequence[FrozenTrial]) -> Floats:
        rows = [[trial.params[name] for name in self.distributions] for trial in trials]
        return np.array(rows).reshape(len(rows), len(self.distributions))

    def _log_chance(self, trials: Sequence[FrozenTrial], measured: Sequence[FrozenTrial]) -> Floats:
        """That each candidate runs, and keeps the constraints."""
        ended = [trial for trial in trials if trial.state.is_finished()]
        total = self._log_chance_within(ended, [t.state is TrialState.FAIL or -1 for t in ended])
        total[total < np.log(_LEAST_CHANCE)] += _LAST_RESORT
        for name in sorted({name for trial in measured for name in trial.constraints}):
            total += self._log_chance_within(
                measured, [t.constraints.get(name, 0) for t in measured]
            )
        return total

    def _log_chance_within(self, trials: Sequence[FrozenTrial], excesses: list[float]) -> Floats:
        if max(excesses) <= 0:  # a fit costs time, and one of no breach would teach little
            return np.zeros(len(self._candidates))
        model = Surrogate.fit(self._points(trials), np.array(excesses, float), _CONSTRAINT_NOISE)
        mean, deviation = model.predict(self._candidates)
        return np.asarray(log_ndtr(-mean / np.hypot(deviation, _CONSTRAINT_QUIRK)))

    def _improvement(
        self, measured: Sequence[FrozenTrial], feasible: list[bool], unmeasured: Floats
    ) -> Floats:
        """In the first objective, over the best trial that is as good on the others."""
        points, values = self._points(measured), np.array([trial.values for trial in measured])
        first, *others = (Surrogate.fit(points, column, _OBJECTIVE_NOISE) for column in values.T)
        levels = np.array([model.predict(points[feasible])[0] for model in (first, *others)]).T
        worst, best = levels[:, 0].min(), levels[:, 0].max()
        if len(unmeasured):  # nothing more is to be hoped of failed trials, or of running ones
            first = first.believing(unmeasured, np.minimum(first.predict(unmeasured)[0], best))
        leaders = levels[sorted(front(list(map(tuple, levels))))]
        draws = _DRAWS if others else 1
        as_good = np.ones((len(leaders), draws, len(self._candidates)), bool)
        for column, model in enumerate(others, start=1):
            mean, deviation = model.predict(self._candidates)
            drawn = mean + deviation * self._rng.standard_normal((draws, 1))
            as_good &= leaders[:, column, None, None] + _SAME_LEVEL >= drawn
        bars = np.where(as_good, leaders[:, 0, None, None], worst).max(axis=0)
        mean, deviation = first.predict(self._candidates)
        gains = expected_excess(mean - bars, np.hypot(deviation, _OBJECTIVE_QUIRK))
        return np.asarray(gains.mean(axis=0))
