"""Finds out whether the baseline's speed has changed since a search's stored runs.

A changed library, data file or load can do that, and the stored trials then cannot be compared with
new ones. A resumed search runs the baseline up to three times in a row to find out. Those runs are
marked, so that the same change is found whenever the folder is read.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from statistics import fmean

from autotune.analysis.trials import Trial, build_trials
from autotune.records.measurements import LearningMeasurement, SpeedMeasurement, Status
from autotune.runner.tasks import SpeedTask
from autotune.space.space import Space
from autotune.stats.intervals import means_differ
from autotune.store.run import Run

CHECK_RUNS = 3
# A smaller change is left to the correction for drift, and to the paired rounds of confirmation.
LEAST_CHANGE = 1.15
FALSE_ALARM_CHANCE = 0.01
# It is stored in run folders, as the reason of a successful run.
_CHECK_MARK = "checks whether the speed has changed"


class BaselineCheck(SpeedTask):
    def measurement(self, status: Status, reason: str = "") -> SpeedMeasurement:
        run = super().measurement(status, reason)
        return replace(run, reason=_CHECK_MARK) if run.ok else run


def is_check(run: SpeedMeasurement) -> bool:
    return run.reason == _CHECK_MARK


def log_rates(runs: Iterable[SpeedMeasurement]) -> list[float]:
    return [math.log(run.rate) for run in runs]


def seem_to_differ(earlier: Sequence[SpeedMeasurement], later: Sequence[SpeedMeasurement]) -> bool:
    return _are_far_apart(log_rates(earlier), log_rates(later))


def change_point(rates: Sequence[float], least_runs: int) -> int | None:
    """The index at which a series of rates changes, with at least this many runs on each side."""
    logs, cuts = list(map(math.log, rates)), range(least_runs, len(rates) - least_runs + 1)
    for cut in cuts:
        sides = logs[:cut], logs[cut:]
        if _are_far_apart(*sides) and means_differ(*sides, (), FALSE_ALARM_CHANCE / len(cuts)):
            return cut
    return None


def current_trials(run: Run) -> list[Trial]:
    runs = run.speed_runs
    return build_trials(run.experiment, runs, last_change(run.experiment.space, runs))


def current_learning_runs(run: Run) -> list[LearningMeasurement]:
    """Those since the baseline's speed last changed, and those from the user's logs."""
    if not (start := last_change(run.experiment.space, run.speed_runs)):
        return run.learning_runs
    first = next(n for n, m in enumerate(run.measurements) if m is run.speed_runs[start])
    later = {id(m) for m in run.measurements[first:]}
    return [m for m in run.learning_runs if m.is_imported or id(m) in later]


def stale_trials(trials: Sequence[Trial]) -> list[Trial]:
    """Those to measure again since the baseline's speed has changed, the most promising first."""
    stale = [trial for trial in trials if trial.is_stale and trial.runs and not trial.exclusion]
    return sorted(stale, key=lambda trial: (not trial.feasible, -trial.explored_score))


def last_change(space: Space, runs: Sequence[SpeedMeasurement]) -> int:
    """The index of the first run since the speed last changed, or 0 if it never has."""
    start = 0
    for check in _checks(runs):
        if _shows_change(space, runs[start : check[0]], [runs[n] for n in check[-CHECK_RUNS:]]):
            start = check[0]
    return start


def _are_far_apart(earlier_logs: Sequence[float], later_logs: Sequence[float]) -> bool:
    return abs(fmean(later_logs) - fmean(earlier_logs)) > math.log(LEAST_CHANGE)


def _checks(runs: Sequence[SpeedMeasurement]) -> list[list[int]]:
    """The indices of the runs of each complete check, in the order in which the checks began."""
    found = []
    for node in {run.node for run in runs if is_check(run)}:
        here = [index for index, run in enumerate(runs) if run.node == node and run.ok]
        found += [list(streak) for key, streak in groupby(here, lambda n: is_check(runs[n])) if key]
    return sorted(check for check in found if len(check) >= CHECK_RUNS)


def _shows_change(
    space: Space, stored: Sequence[SpeedMeasurement], check: Sequence[SpeedMeasurement]
) -> bool:
    key = space.key(check[0].config)
    by_config: dict[str, list[SpeedMeasurement]] = {}
    for run in stored:
        if run.ok and run.node == check[0].node:
            by_config.setdefault(space.key(run.config), []).append(run)
    earlier = by_config.pop(key, [])
    # The latest may already have had the new speed, as has a run that sets off a check.
    while len(earlier) > 1 and not seem_to_differ(earlier[-1:], check):
        earlier.pop()
    if not earlier or not seem_to_differ(earlier, check):
        return False
    others = [log_rates(repeats) for repeats in by_config.values()]
    return means_differ(log_rates(earlier), log_rates(check), others, FALSE_ALARM_CHANCE)


class BaselineWatch:
    """Says when one invocation should run the baseline to compare it with its stored runs."""

    def __init__(self, run: Run) -> None:
        space, runs = run.experiment.space, run.speed_runs
        self._space, self._stored_runs = space, len(runs)
        self._earlier: dict[str, list[SpeedMeasurement]] = {}  # by node, until it has been checked
        for m in runs[last_change(space, runs) :]:
            if m.ok and space.is_baseline(m.config):
                self._earlier.setdefault(m.node, []).append(m)

    def is_unchecked(self, node: str) -> bool:
        return node in self._earlier

    def needs_another_run(self, node: str, run: Run) -> bool:
        """True if the baseline's new runs differ from the stored ones, but are too few to tell."""
        if node not in self._earlier:
            return False
        new = (m for m in run.speed_runs[self._stored_runs :] if m.ok and m.node == node)
        later = [m for m in new if self._space.is_baseline(m.config)]
        if not later:
            return False
        if sum(map(is_check, later)) < CHECK_RUNS and seem_to_differ(self._earlier[node], later):
            return True
        del self._earlier[node]
        return False
