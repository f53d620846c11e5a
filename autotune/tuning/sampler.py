"""autotune's own Optuna sampler for speed, which takes the highest expected improvement.

Optuna's samplers repeat configs, know nothing of rules, and start from no guess. This one proposes
only an untried, valid config, learns where trials fail, and models only what a forecast misses.
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState
from scipy.special import log_ndtr

from autotune.analysis.trials import Trial
from autotune.records.measurements import RATE, Config
from autotune.space.experiment import Experiment
from autotune.space.space import Space
from autotune.space.values import identity
from autotune.stats.gaussian_process import GaussianProcess
from autotune.stats.intervals import Floats, expected_excess, pooled_squares
from autotune.stats.pareto import front
from autotune.tuning.forecast import Forecast
from autotune.tuning.gpu_memory import that_may_fit
from autotune.tuning.moves import Moves, keeps_computation
from autotune.tuning.parameters import Parameters

# The model scores this many configs in one batch. Beyond it, a random sample stands for the space,
# with every config that is one knob away from the few best.
_MAX_CANDIDATES, _NEIGHBOURED, _MAX_NEIGHBOUR_VALUES = 1_000, 2, 30
# A fit takes cubic time, so it sees at most this many configs: half the best, and half the latest.
_MAX_MODELLED = 60
# Where the knobs' roles tell nothing, the model needs this many random trials to beat chance.
_RANDOM_TRIALS = 2
# After this many failures and no success, the next trials stay close to the baseline.
_RETREAT_AFTER = 3
# The deviation of the log score between runs of one config, until repeats have shown it.
_SPEED_NOISE, _LEAST_FREEDOM = 0.12, 3
# First guesses at the deviation of a figure that the model cannot explain.
_OBJECTIVE_NOISE, _CONSTRAINT_NOISE = 0.1, 0.02
# However well its neighbours are known, a config may differ from them by this much.
_OBJECTIVE_NUGGET, _CONSTRAINT_NUGGET = 0.03, 0.01
# On the other objectives, a lead of less than this does not extend the front.
_SAME_LEVEL, _DRAWS = 0.05, 16
# Speed often rises towards what runs out of memory, which would draw trial after trial there. So a
# config with a smaller chance of running is tried only when no other is left.
_LEAST_CHANCE, _LAST_RESORT = 0.4, -1e6


class Aim(Enum):
    BEST = "the best score"
    NEAR = "the fastest config that a short learning check may pass"
    FALLBACK = "the fastest such config with the baseline's training, for when that one fails"
    SAME_TRAINING = "the fastest config that trains as the baseline does"
    SAME_COMPUTATION = "the fastest config that computes what the baseline does"
    FRONT = "the rest of the Pareto front"


@dataclass(frozen=True)
class Brief:
    """What the search asks of the next proposal."""

    # The first aim is served whose expected gain in the log score reaches its amount.
    aims: Mapping[Aim, float]
    baseline: Trial
    moves: Moves


@dataclass
class Tried:
    """The study's trials of one config. It has no scores if it has failed or is still running."""

    key: str
    config: Config
    scores: list[float] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)  # of its latest run
    has_failed: bool = False

    @property
    def is_feasible(self) -> bool:
        return bool(self.scores) and max(self.figures["excesses"].values(), default=0) <= 0


def tried_configs(study: optuna.Study) -> list[Tried]:
    tried: dict[str, Tried] = {}
    for trial in study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.RUNNING)):
        if key := trial.user_attrs.get("key"):
            entry = tried.setdefault(key, Tried(key, trial.user_attrs["config"]))
            if trial.value is not None and "metrics" in trial.user_attrs:
                entry.scores.append(trial.value)
                entry.figures, entry.has_failed = trial.user_attrs, False
            elif trial.value is not None:
                entry.scores, entry.has_failed = [], True
    return list(tried.values())


def untried_points(
    experiment: Experiment, tried: Sequence[Tried], rng: random.Random
) -> list[Config]:
    space, grid = experiment.space, experiment.space.grid
    if grid.found <= _MAX_CANDIDATES + len(tried):
        points = list(grid.points())
    else:
        points = grid.sample(rng, _MAX_CANDIDATES)
        feasible = sorted((t for t in tried if t.is_feasible), key=lambda t: -fmean(t.scores))
        for centre in feasible[:_NEIGHBOURED]:
            points += _neighbours(space, centre.config, rng)

    def key(config: Config) -> tuple[str, ...]:
        return tuple([identity(config[name]) for name in space.knobs])

    seen = {key(each.config) for each in tried}
    fresh = [point for name, point in {key(p): p for p in points}.items() if name not in seen]
    rng.shuffle(fresh)  # which settles ties
    return that_may_fit(experiment, [(t.config, t.figures.get("gpu_share")) for t in tried], fresh)


def _neighbours(space: Space, config: Config, rng: random.Random) -> list[Config]:
    centre = {name: config[name] for name in space.knobs}
    points = [
        {**centre, name: value}
        for name, values in space.knobs.items()
        for value in rng.sample(values, min(len(values), _MAX_NEIGHBOUR_VALUES))
    ]
    return [point for point in points if space.why_invalid(point) is None]


class ModelSampler(optuna.samplers.BaseSampler):
    def __init__(self, experiment: Experiment, parameters: Parameters) -> None:
        self._experiment, self._parameters = experiment, parameters
        self.expects_gain = True  # False if its last proposal reached no aim's amount

    def prepare(self, brief: Brief, points: Sequence[Config], rng: random.Random) -> None:
        """Sets the aims of the next proposal, and the points among which it chooses."""
        self._brief, self._points, self._rng = brief, points, rng

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        is_enqueued = "fixed_params" in trial.system_attrs
        return {} if is_enqueued else self._parameters.distributions

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return self._parameters.of(self._choose(tried_configs(study))) if search_space else {}

    def sample_independent(self, *_: Any, **__: Any) -> Any:
        raise AssertionError("every parameter is sampled together with the others")

    def _choose(self, tried: list[Tried]) -> Config:
        points, self.expects_gain = self._points, True
        finished = [each for each in tried if each.scores or each.has_failed]
        if len(finished) > _RETREAT_AFTER and sum(bool(each.scores) for each in finished) == 1:
            places = self._parameters.coordinates([self._experiment.space.baseline], points)
            return points[int(np.argmin(abs(places[1:] - places[0]).sum(axis=1)))]
        model = _Model(self._experiment, self._parameters, self._brief, tried, points, self._rng)
        if len(finished) <= _RANDOM_TRIALS and not model.has_guess:
            return points[0]
        for aim, least_gain in self._brief.aims.items():
            gains = model.log_gains(aim)
            if gains.max() >= np.log(least_gain):
                return points[int(np.argmax(gains))]
        self.expects_gain = False
        return points[int(np.argmax(model.log_gains(Aim.BEST)))]


class _Model:
    """Scores the untried ``points``."""

    def __init__(
        self,
        experiment: Experiment,
        parameters: Parameters,
        brief: Brief,
        tried: list[Tried],
        points: Sequence[Config],
        rng: random.Random,
    ) -> None:
        if len(tried) > _MAX_MODELLED:
            half = _MAX_MODELLED // 2
            best = sorted(tried, key=lambda t: (t.is_feasible, fmean(t.scores or [0])))[-half:]
            tried = list({each.key: each for each in (*best, *tried[-half:])}.values())
        self._experiment, self._brief, self._tried = experiment, brief, tried
        self._measured = [each for each in tried if each.scores]
        self._is_measured = np.array([bool(each.scores) for each in tried])
        places = parameters.coordinates([each.config for each in tried], points)
        self._known, self._new = places[: len(tried)], places[len(tried) :]
        self._configs = [*(t.config for t in self._measured), *map(experiment.space.config, points)]
        figures = [each.figures["metrics"] for each in self._measured]
        self._forecast = Forecast(experiment, brief.baseline, figures, self._configs)
        self._rng = np.random.default_rng(rng.getrandbits(32))

    @property
    def has_guess(self) -> bool:
        return bool(self._guesses.any())

    def log_gains(self, aim: Aim) -> Floats:
        """The chance that each point runs and serves the aim, times its expected improvement."""
        count, move = len(self._measured), self._forecast.move(self._brief.moves)
        serves = chance = np.ones(len(self._configs))
        if aim in (Aim.NEAR, Aim.FALLBACK):
            moves = self._brief.moves
            by_knobs = np.array([moves.has_near_knobs(config) for config in self._configs])
            serves = chance = moves.is_near(move) & by_knobs
        elif aim is Aim.SAME_COMPUTATION:
            serves = chance = np.array(
                [keeps_computation(self._experiment, c) for c in self._configs]
            )
        if aim in (Aim.SAME_TRAINING, Aim.FALLBACK):
            serves = serves * move.keeps_training
            chance = chance * self._forecast.chance_of_same_training()
        else:
            chance = chance * self._forecast.chance_within(self._experiment.request.guard)
        rivals = np.array([each.is_feasible for each in self._measured]) & (serves[:count] > 0)
        gains = self._improvement(rivals, aim is Aim.FRONT) if rivals.any() else 1.0
        return np.asarray(self._log_chance_to_count + np.log(chance[count:] * gains + 1e-300))

    @cached_property
    def _guesses(self) -> Floats:
        """Of the log speed of each measured config, and then of each point."""
        return self._forecast.log_rates()

    @cached_property
    def _score(self) -> GaussianProcess:
        """Of what the guesses miss."""
        squares, freedom = pooled_squares(each.scores for each in self._measured)
        variance = squares / freedom if freedom >= _LEAST_FREEDOM else _SPEED_NOISE**2
        means = np.array([fmean(each.scores) for each in self._measured])
        return GaussianProcess.fit(
            self._known[self._is_measured],
            means - self._guesses[: len(means)],
            _OBJECTIVE_NOISE / 2,
            variances=np.array([variance / len(each.scores) for each in self._measured]),
        )

    @cached_property
    def _log_chance_to_count(self) -> Floats:
        """Of running at all, and of keeping the limits. The forecast knows the guard better."""
        finished = self._is_measured | [each.has_failed for each in self._tried]
        scores = self._log_chance(finished, np.where(self._is_measured[finished], -1.0, 1.0))
        scores[scores < np.log(_LEAST_CHANCE)] += _LAST_RESORT
        excesses = [each.figures["excesses"] for each in self._measured]
        for name in sorted({name for by_name in excesses for name in by_name}):
            if not name.startswith("guard."):
                column = np.array([by_name.get(name, 0.0) for by_name in excesses])
                scores += self._log_chance(self._is_measured, column)
        return scores

    def _log_chance(self, rows: Any, excesses: Floats) -> Floats:
        """The log of the chance that each point's excess is at most 0."""
        if excesses.max() <= 0:  # with no violation, a fit would teach too little for its time
            return np.zeros(len(self._new))
        model = GaussianProcess.fit(self._known[rows], excesses, _CONSTRAINT_NOISE)
        mean, deviation = model.predict(self._new)
        return np.asarray(log_ndtr(-mean / np.hypot(deviation, _CONSTRAINT_NUGGET)))

    def _other_objectives(self) -> list[GaussianProcess]:
        """Each is scaled to at most 1, and more is better. What was not measured is the worst."""
        models = []
        for name, direction in self._experiment.front_objectives.items():
            values = np.array(
                [t.figures["metrics"].get(name, np.nan) for t in self._measured], float
            )
            if name != RATE and not np.isnan(values).all():
                values *= (1 if direction == "max" else -1) / (np.nanmax(values) or 1.0)
                values[np.isnan(values)] = np.nanmin(values)
                places = self._known[self._is_measured]
                models.append(GaussianProcess.fit(places, values, _OBJECTIVE_NOISE))
        return models

    def _improvement(self, rivals: Any, on_front: bool) -> Floats:
        """The expected gain in score over the best rival, or over the best as good in all else."""
        places, unmeasured = self._known[self._is_measured], self._known[~self._is_measured]
        score, others = self._score, self._other_objectives() if on_front else []
        levels = np.array([model.predict(places[rivals])[0] for model in (score, *others)]).T
        levels[:, 0] += self._guesses[: len(places)][rivals]
        if len(unmeasured):  # nothing more is to be learned at a failed or a running trial
            score = score.with_points(unmeasured, score.predict(unmeasured)[0])
        leaders = levels[sorted(front(list(map(tuple, levels))))]
        draws = _DRAWS if others else 1
        as_good = np.ones((len(leaders), draws, len(self._new)), bool)
        for column, model in enumerate(others, start=1):
            mean, deviation = model.predict(self._new)
            drawn = mean + deviation * self._rng.standard_normal((draws, 1))
            as_good &= leaders[:, column, None, None] + _SAME_LEVEL >= drawn
        bars = np.where(as_good, leaders[:, 0, None, None], levels[:, 0].min()).max(axis=0)
        mean, deviation = score.predict(self._new)
        mean += self._guesses[len(places) :]
        gains = expected_excess(mean - bars, np.hypot(deviation, _OBJECTIVE_NUGGET))
        return np.asarray(gains.mean(axis=0))
