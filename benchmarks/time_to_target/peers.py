"""The peers: Optuna's TPE and FLAML's CFO, which minimise the log of the time to the target.

Both start from the baseline, give each run a new seed, and cap it at twice the best time so far.
The last fifth of the budget repeats the three best configs, so that one lucky run does not win.
"""

import itertools
import math
import time
import warnings
from collections.abc import Callable, Generator
from dataclasses import asdict
from statistics import fmean
from typing import Any

import optuna
from cases import Case
from clock import Run
from optuna.distributions import CategoricalDistribution, IntDistribution

from autotune.records.measurements import Config

CAP_FACTOR = 2
RACE_SHARE, FINALISTS = 0.2, 3
RANDOM_TRIALS = 5  # Optuna's default of 10 would take most of these budgets
_LEAST_PROGRESS = 0.05
_REDRAWS = 20

# Yields points, of which the first is the baseline, and is sent the score of each.
Proposals = Generator[Config, float, None]


def tpe(case: Case, seed: int) -> Proposals:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(
        seed=seed, multivariate=True, n_startup_trials=RANDOM_TRIALS
    )
    study = optuna.create_study(sampler=sampler)
    distributions = {
        name: IntDistribution(0, len(values) - 1)
        if _is_ordered(values)
        else CategoricalDistribution(range(len(values)))
        for name, values in case.space.knobs.items()
    }
    study.enqueue_trial(_baseline_indices(case))
    study.tell(study.ask(distributions), (yield case.baseline))
    while True:
        # TPE ignores a failed trial, so a point that breaks a rule uses up no random trial. If it
        # keeps proposing such points, it is told the worst score.
        for _ in range(_REDRAWS):
            trial = study.ask(distributions)
            if not case.space.broken_condition(point := _point(case, trial.params)):
                study.tell(trial, (yield point))
                break
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
        else:
            worst = optuna.trial.create_trial(
                params=trial.params, distributions=distributions, value=_worst_score(case)
            )
            study.add_trial(worst)


def cfo(case: Case, seed: int) -> Proposals:
    with warnings.catch_warnings(action="ignore"):  # that FLAML's AutoML is not installed
        from flaml import CFO, tune

    space = {
        name: tune.randint(0, len(values))
        if _is_ordered(values)
        else tune.choice(range(len(values)), order=False)
        for name, values in case.space.knobs.items()
    }
    start = _baseline_indices(case)
    searcher = CFO(
        metric="score",
        mode="min",
        space=space,
        low_cost_partial_config=start,
        points_to_evaluate=[start],
        seed=seed,
    )
    for number in itertools.count():
        if (indices := searcher.suggest(str(number))) is None:  # it drew a point that it knows
            continue
        point = _point(case, indices) if number else case.baseline
        began = time.monotonic()
        score = _worst_score(case) if case.space.broken_condition(point) else (yield point)
        result = {"score": score, "config": indices, "time_total_s": time.monotonic() - began}
        searcher.on_trial_complete(str(number), result)


PEERS: dict[str, Callable[[Case, int], Proposals]] = {"tpe": tpe, "cfo": cfo}


def tune_with(
    peer: str, case: Case, seed: int, budget_sec: float
) -> tuple[Config, float, list[dict[str, Any]]]:
    """The pick, the seconds spent and all runs. Importing the libraries is not charged."""
    proposals = PEERS[peer](case, seed)
    point = next(proposals)
    trials = _Trials(case, seed, budget_sec)
    # Until two configs have reached the target, there is nothing to race.
    while trials.left_sec > (RACE_SHARE * budget_sec if len(trials.ranked()) > 1 else 0):
        point = proposals.send(trials.score(point))
    finalists = trials.ranked()[:FINALISTS]
    for point in itertools.cycle(finalists):
        if trials.left_sec <= 0:
            break
        trials.score(point)
    pick = next((point for point in trials.ranked() if point in finalists), case.baseline)
    return pick, budget_sec - trials.left_sec, trials.runs


class _Trials:
    """Runs and scores one peer's points, within its budget."""

    def __init__(self, case: Case, seed: int, budget_sec: float) -> None:
        self.runs: list[dict[str, Any]] = []
        self._case, self._deadline = case, time.monotonic() + budget_sec
        self._seeds = itertools.count(1000 * (seed + 1))
        self._scores: list[tuple[Config, float]] = []
        self._reached: list[Config] = []
        self._best_sec = math.inf
        self._start_return: float | None = None

    @property
    def left_sec(self) -> float:
        return self._deadline - time.monotonic()

    def score(self, point: Config) -> float:
        cap_sec = min(CAP_FACTOR * self._best_sec, self._case.limit_sec)
        seed, allowed_sec = next(self._seeds), max(min(cap_sec, self.left_sec), 0.01)
        run = self._case.run(point, seed, allowed_sec)
        self.runs.append({"point": point, "seed": seed, **asdict(run)})
        if self._start_return is None:
            self._start_return = run.first_return
        if run.reached:
            self._best_sec = min(self._best_sec, run.seconds)
            if point not in self._reached:
                self._reached.append(point)
        score = self._log_time(run, cap_sec)
        if run.ending != "capped" or allowed_sec == cap_sec:  # the budget's end is not its fault
            self._scores.append((point, score))
        return score

    def ranked(self) -> list[Config]:
        """The points that have reached the target, by their mean score."""
        return sorted(
            self._reached, key=lambda point: fmean(s for own, s in self._scores if own == point)
        )

    def _log_time(self, run: Run, cap_sec: float) -> float:
        """For a run that fell short, the cap over the share of the way that its return rose."""
        if run.reached:
            return math.log(run.seconds)
        if run.ending == "crashed":
            return _worst_score(self._case)
        progress, start = 0.0, self._start_return
        if run.best_return is not None and start is not None and start < self._case.target:
            progress = (run.best_return - start) / (self._case.target - start)
        return math.log(cap_sec / max(progress, _LEAST_PROGRESS))


def _worst_score(case: Case) -> float:
    return math.log(case.limit_sec / _LEAST_PROGRESS)


def _is_ordered(values: list[Any]) -> bool:
    return not any(isinstance(value, str | bool) for value in values)


def _point(case: Case, indices: dict[str, int]) -> Config:
    """The peers search each knob's index, so a range of factors or a log range keeps its scale."""
    return {name: values[indices[name]] for name, values in case.space.knobs.items()}


def _baseline_indices(case: Case) -> dict[str, int]:
    def nearest(values: list[Any], own: Any) -> int:
        return values.index(own if own in values else min(values, key=lambda v: abs(v - own)))

    knobs = case.space.knobs
    return {name: nearest(list(knobs[name]), own) for name, own in case.baseline.items()}
