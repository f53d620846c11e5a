"""One invocation's time: its deadlines, and how long runs take."""

import math
from collections.abc import Callable
from statistics import fmean, median

from autotune.analysis.picks import finalists
from autotune.analysis.statistics import MIN_ROUNDS
from autotune.analysis.trials import Trial, trials_to_go
from autotune.records import Status
from autotune.store import Journal
from autotune.study.confirm import runs_to_go

# Time is kept back for the fewest rounds of the baseline and two finalists, but never most of it.
_USUAL_CONFIRMATION_RUNS = 3 * MIN_ROUNDS
_MAX_CONFIRMATION_SHARE = 0.6
# Of the time for exploring, after which a race goes before new trials.
_RACE_FROM_SHARE = 0.6
_USUAL_RACE_RUNS = 30
# Noise comes in spells of seconds, so a race learns more from runs of this share of the duration.
_RACE_SHARE, _LEAST_RACE_SEC = 0.25, 0.5
_MOST_DURATIONS = 2.5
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

    def race_start(self) -> float:
        deadline, now = self.exploration_deadline(), self.clock()
        return math.inf if deadline is None else now + _RACE_FROM_SHARE * (deadline - now)

    def affordable_finalists(self, baseline: Trial, chosen: list[Trial], nodes: int) -> int | None:
        """Better to confirm the fastest alone than to leave all of them short of a verdict."""
        if self.deadline is None:
            return None
        runs = min(nodes, MIN_ROUNDS) * (self.deadline - self.clock()) / self.fresh_run_sec()
        needed = [runs_to_go(baseline, chosen[: n + 1]) for n in range(len(chosen))]
        if all(need <= runs for need in needed):
            return None
        # One that is not settled yet, if there is any, so that running again makes progress.
        return max(sum(need <= runs for need in needed), needed.count(0) + 1)

    def racing_duration_sec(self) -> float:
        seconds = self._space.timing.duration_sec
        return max(_RACE_SHARE * seconds, min(seconds, _LEAST_RACE_SEC))

    def confirming_duration_sec(self) -> float:
        """As long as a fresh run takes to start, since that is cheaper than another round."""
        timing = self._space.timing
        first = next((m for m in self._journal.run.speed_runs if m.ok), None)
        startup_sec = first.wall_sec - first.measured_sec - timing.warmup_sec if first else 0.0
        return min(max(startup_sec, timing.duration_sec), _MOST_DURATIONS * timing.duration_sec)

    def fresh_run_sec(self) -> float:
        """How long a run of confirmation takes, going by fresh runs that were not cut short."""
        space, runs = self._space, self._journal.run.speed_runs
        whole = (m for m in runs if not m.repeat or space.is_baseline(m.config))
        more_sec = self.confirming_duration_sec() - space.timing.duration_sec
        fresh = [
            m.wall_sec + (0 if m.round else more_sec)
            for m in whole
            if m.status is Status.OK and not m.warm_start
        ]
        return max(fmean(fresh or [0]), _UNKNOWN_SEC)

    def run_sec(self, confirming: bool) -> float:
        if confirming:
            return self.fresh_run_sec()
        timing = self._space.timing
        least_sec = timing.warmup_sec + timing.duration_sec
        return median(self.explored_sec) if len(self.explored_sec) > 2 else least_sec

    def seconds_left(
        self, baseline: Trial, trials: list[Trial], confirming: bool, nodes: int
    ) -> float:
        runs = runs_to_go(baseline, finalists(trials)) if confirming else _USUAL_CONFIRMATION_RUNS
        seconds = runs * self.fresh_run_sec() / min(nodes, MIN_ROUNDS)
        if not confirming:
            to_go = trials_to_go(self._space, trials)
            raced = sum(len(trial.explored[1:]) for trial in trials if not trial.is_baseline)
            # A guess between a quiet machine's few runs and a noisy one's cap.
            to_race = max(min(len(trials) + to_go, _USUAL_RACE_RUNS) - raced, 0)
            run_sec, timing = self.run_sec(confirming=False), self._space.timing
            race_sec = min(timing.warmup_sec + self.racing_duration_sec(), run_sec)
            seconds += (to_go * run_sec + to_race * race_sec) / nodes
        return seconds if self.deadline is None else min(seconds, self.deadline - self.clock())
