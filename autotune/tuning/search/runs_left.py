"""Forecasts how many runs a search has left, for the time that it shows.

The race and the confirmation end when their runs have settled the answer, so their length depends
on the noise and on how close the leaders are. The forecast plays both out by their own rules, many
times, with random noise. Nothing that the search decides depends on it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from autotune.analysis.measuring_findings import repeat_squares
from autotune.analysis.trials import Trial
from autotune.stats.intervals import CHECK_ROUNDS, MIN_ROUNDS, Floats, speedups
from autotune.tuning.search.race import assumed_noise, next_racers, race_squares, ranked
from autotune.tuning.search.rounds import runs_to_go, unsettled

_DRAWS = 25
# Runs differ by about this much more than the stretches of one run do. The guess that follows from
# it weighs as much as the given number of repeats.
_NOISE_BETWEEN_RUNS, _GUESS_WEIGHT = 0.02, 2
_UNKNOWN_NOISE = 0.15
_NOISE_IN_CONFIRMATION = 0.7  # as a share, since its runs are about twice as long
# A trial that is yet to come falls short of the leader's log score by this much, in the mean.
_USUAL_SHORTFALL = 0.4


@dataclass(frozen=True)
class Outlook:
    """Each method gives one count for each draw of the noise."""

    trials: Sequence[Trial]
    noise_in_first_run: float | None

    @property
    def noise(self) -> float:
        """The likely deviation of the log score between runs of one config."""
        squares, freedom = self._squares()
        return math.sqrt(squares / freedom)

    def race_runs(self, new_trials: int, most: int) -> NDArray[np.int64]:
        """The repeats that are to come, after ``new_trials`` more trials."""
        pool, counts = ranked(self.trials), np.zeros(_DRAWS, np.int64)
        if not pool or sum(not trial.is_baseline for trial in pool) + new_trials < 2:
            return counts
        rng, noises, rows = np.random.default_rng(1), self._noises(), np.arange(_DRAWS)
        known = np.log([trial.explored_score for trial in pool])
        coming = known[0] - rng.exponential(_USUAL_SHORTFALL, (_DRAWS, new_trials))
        levels = np.hstack([np.tile(known, (_DRAWS, 1)), coming])
        runs = np.ones_like(levels)
        runs[:, : len(pool)] = [max(len(trial.explored), 1) for trial in pool]
        truths = levels + noises[:, None] * rng.standard_normal(levels.shape) / np.sqrt(runs)
        seen_squares, freedom = race_squares(self.trials)
        squares, goes_on = np.full(_DRAWS, seen_squares, float), np.ones(_DRAWS, bool)
        for done in range(most):
            noise = assumed_noise(squares, freedom + done)
            leaders = np.argmax(levels - noise[:, None] / np.sqrt(runs), axis=1)
            racers = next_racers(levels, runs, leaders, noise)
            goes_on &= racers >= 0
            if not goes_on.any():
                break
            counts += goes_on
            own = rows, racers
            surprise = truths[own] + noises * rng.standard_normal(_DRAWS) - levels[own]
            squares += surprise**2 * runs[own] / (runs[own] + 1)
            runs[own] += 1
            levels[own] += surprise / runs[own]
        return counts

    def confirming_runs(self, baseline: Trial, finalists: Sequence[Trial]) -> NDArray[np.int64]:
        if not baseline.explored_metrics:  # its latest run has failed
            return np.full(_DRAWS, runs_to_go(baseline, finalists))
        rng = np.random.default_rng(2)
        noises = _NOISE_IN_CONFIRMATION * self._noises()
        return np.array([_confirm(baseline, finalists, noise, rng) for noise in noises])

    def _noises(self) -> Floats:
        squares, freedom = self._squares()
        return np.sqrt(squares / np.random.default_rng(0).chisquare(freedom, _DRAWS))

    def _squares(self) -> tuple[float, int]:
        within = self.noise_in_first_run
        guess = _UNKNOWN_NOISE if within is None else math.hypot(within, _NOISE_BETWEEN_RUNS)
        squares, freedom = repeat_squares(self.trials)
        return squares + _GUESS_WEIGHT * guess**2, freedom + _GUESS_WEIGHT


def _confirm(
    baseline: Trial, finalists: Sequence[Trial], noise: float, rng: np.random.Generator
) -> int:
    """The runs that one confirmation takes, from the rounds that are stored."""
    members = {trial.number: trial for trial in (baseline, *finalists)}
    logs = {
        number: [math.log(trial.objective.score(run.metrics)) for run in trial.rounds.values()]
        for number, trial in members.items()
    }
    stored = sum(map(len, logs.values()))
    levels = {n: np.mean(own or math.log(members[n].explored_score)) for n, own in logs.items()}
    theirs, due = logs[baseline.number], unsettled(baseline, finalists)
    for rounds in CHECK_ROUNDS:
        if not due and rounds > MIN_ROUNDS:
            break
        for trial in (baseline, *due):
            own = logs[trial.number]
            own += rng.normal(levels[trial.number], noise, max(rounds - len(own), 0)).tolist()
        ratios = {
            trial.number: [a - b for a, b in zip(logs[trial.number], theirs, strict=False)]
            for trial in finalists
        }
        gains = speedups(ratios)
        due = unsettled(baseline, [replace(t, speedup=gains.get(t.number)) for t in finalists])
    return sum(map(len, logs.values())) - stored
