"""Divides one invocation's time between the stages, and estimates how long runs take."""

import math
from statistics import fmean, median

from autotune.execution.planner import RunState
from autotune.records import Status
from autotune.stats.intervals import MIN_ROUNDS
from autotune.workflows.search.picks import finalists
from autotune.workflows.search.rounds import runs_to_go
from autotune.workflows.search.trial_budget import trials_to_go
from autotune.workflows.trials import Trial

# Time is kept back for the minimum of rounds with two finalists, up to this share of the budget.
_USUAL_CONFIRMATION_RUNS = 3 * MIN_ROUNDS
_MAX_CONFIRMATION_SHARE = 0.6
# After this share of the time for exploration, the race goes before new trials.
_RACE_FROM_SHARE = 0.6
_USUAL_RACE_RUNS = 30
# A slowdown lasts a few seconds, so many short runs average it out better than a few long ones.
_RACE_SHARE, _LEAST_RACE_SEC = 0.25, 0.5
# A run of confirmation is measured for at most this many times measure.duration.
_MOST_DURATIONS = 2.5
_UNKNOWN_SEC = 0.01


class Schedule:
    def __init__(self, state: RunState) -> None:
        self.explored_sec: list[float] = []  # each new trial's time, including its proposal
        self._state, self._experiment = state, state.run.experiment
        self._timing = self._experiment.timing
        self._budget_sec = self._experiment.request.budget.time
        began = state.clock() - state.setup_sec
        self.deadline = began + self._budget_sec if self._budget_sec else None

    def exploration_deadline(self) -> float | None:
        if self.deadline is None or self._budget_sec is None:
            return None
        reserve_sec = _USUAL_CONFIRMATION_RUNS * self.fresh_run_sec()
        return self.deadline - min(reserve_sec, _MAX_CONFIRMATION_SHARE * self._budget_sec)

    def race_start(self) -> float:
        deadline, now = self.exploration_deadline(), self._state.clock()
        return math.inf if deadline is None else now + _RACE_FROM_SHARE * (deadline - now)

    def affordable_finalists(self, baseline: Trial, chosen: list[Trial]) -> int | None:
        """How many finalists there is time to confirm, or None for all of them."""
        runs = self._parallel_rounds() * self._remaining_sec() / self.fresh_run_sec()
        needed = [runs_to_go(baseline, chosen[: n + 1]) for n in range(len(chosen))]
        if all(need <= runs for need in needed):
            return None
        # Include an unsettled one, if there is any, so that running again makes progress.
        return max(sum(need <= runs for need in needed), needed.count(0) + 1)

    def racing_duration_sec(self) -> float:
        seconds = self._timing.duration_sec
        return max(_RACE_SHARE * seconds, min(seconds, _LEAST_RACE_SEC))

    def confirming_duration_sec(self) -> float:
        """Measures for as long as a start-up takes: a longer run is cheaper than another round."""
        timing = self._timing
        first = next((m for m in self._state.run.speed_runs if m.ok), None)
        startup_sec = first.wall_sec - first.measured_sec - timing.warmup_sec if first else 0.0
        return min(max(startup_sec, timing.duration_sec), _MOST_DURATIONS * timing.duration_sec)

    def fresh_run_sec(self) -> float:
        """How long a run of confirmation takes, going by fresh runs that were not cut short."""
        space, runs = self._experiment.space, self._state.run.speed_runs
        whole = (m for m in runs if not m.repeat or space.is_baseline(m.config))
        more_sec = self.confirming_duration_sec() - self._timing.duration_sec
        fresh = [
            m.wall_sec + (0 if m.round else more_sec)
            for m in whole
            if m.status is Status.OK and not m.warm_start
        ]
        return max(fmean(fresh or [0]), _UNKNOWN_SEC)

    def exploring_run_sec(self) -> float:
        least_sec = self._timing.warmup_sec + self._timing.duration_sec
        return median(self.explored_sec) if len(self.explored_sec) > 2 else least_sec

    def seconds_left(self, baseline: Trial, trials: list[Trial], confirming: bool) -> float:
        runs = runs_to_go(baseline, finalists(trials)) if confirming else _USUAL_CONFIRMATION_RUNS
        seconds = runs * self.fresh_run_sec() / self._parallel_rounds()
        if not confirming:
            to_go = trials_to_go(self._experiment, trials)
            raced = sum(len(trial.explored[1:]) for trial in trials if not trial.is_baseline)
            # This lies between the few runs that a quiet machine needs and the cap on a noisy one.
            to_race = max(min(len(trials) + to_go, _USUAL_RACE_RUNS) - raced, 0)
            run_sec = self.exploring_run_sec()
            race_sec = min(self._timing.warmup_sec + self.racing_duration_sec(), run_sec)
            seconds += (to_go * run_sec + to_race * race_sec) / len(self._state.nodes)
        return min(seconds, self._remaining_sec())

    def _remaining_sec(self) -> float:
        return math.inf if self.deadline is None else self.deadline - self._state.clock()

    def _parallel_rounds(self) -> int:
        return min(len(self._state.nodes), MIN_ROUNDS)
