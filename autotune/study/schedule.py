"""One invocation's time: its deadlines, and how long runs take."""

from collections.abc import Callable
from statistics import fmean, median

from autotune.analysis.picks import finalists
from autotune.analysis.statistics import MIN_ROUNDS
from autotune.analysis.trials import Trial, trials_to_go
from autotune.store import Journal
from autotune.study.confirm import runs_to_go

# Time is kept back for the fewest rounds of the baseline and two finalists, but never most of it.
_USUAL_CONFIRMATION_RUNS = 3 * MIN_ROUNDS
_MAX_CONFIRMATION_SHARE = 0.6
_UNKNOWN_SEC = 0.01


class Schedule:
    def __init__(self, journal: Journal, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.explored_sec: list[float] = []  # for each trial of this invocation, with its proposal
        self._journal, self._space = journal, journal.run.space
        self._budget_sec = self._space.request.budget.time
        self.deadline = clock() + self._budget_sec if self._budget_sec else None

    def exploration_deadline(self) -> float | None:
        if self.deadline is None or self._budget_sec is None:
            return None
        reserve_sec = _USUAL_CONFIRMATION_RUNS * self.fresh_run_sec()
        return self.deadline - min(reserve_sec, _MAX_CONFIRMATION_SHARE * self._budget_sec)

    def affordable_finalists(self, baseline: Trial, chosen: list[Trial]) -> int | None:
        """Better to confirm the fastest alone than to leave all of them short of a verdict."""
        if self.deadline is None:
            return None
        runs = (self.deadline - self.clock()) / self.fresh_run_sec()
        needed = [runs_to_go(baseline, chosen[: n + 1]) for n in range(len(chosen))]
        # One that is not settled yet, if there is any, so that running again makes progress.
        return max(sum(need <= runs for need in needed), needed.count(0) + 1)

    def fresh_run_sec(self) -> float:
        fresh = [m.wall_sec for m in self._journal.run.speed_runs if m.ok and not m.warm_start]
        return max(fmean(fresh or [0]), _UNKNOWN_SEC)

    def run_sec(self, confirming: bool) -> float:
        if confirming:
            return self.fresh_run_sec()
        timing = self._space.timing
        least_sec = timing.warmup_sec + timing.duration_sec
        return median(self.explored_sec) if len(self.explored_sec) > 2 else least_sec

    def seconds_left(self, baseline: Trial, trials: list[Trial], confirming: bool) -> float:
        if confirming:
            seconds = runs_to_go(baseline, finalists(trials)) * self.fresh_run_sec()
        else:
            seconds = trials_to_go(self._space, trials) * self.run_sec(confirming=False)
            seconds += _USUAL_CONFIRMATION_RUNS * self.fresh_run_sec()
        return seconds if self.deadline is None else min(seconds, self.deadline - self.clock())
