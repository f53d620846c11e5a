"""Divides one invocation's time between the stages, and estimates how long runs take."""

import math
from statistics import fmean

from autotune.execution.planner import RunState
from autotune.stats.intervals import MIN_ROUNDS
from autotune.store.run import Run
from autotune.workflows.noise import repeat_noise
from autotune.workflows.search.picks import finalists
from autotune.workflows.search.race import most_race_runs
from autotune.workflows.search.rounds import runs_to_go, usual_rounds
from autotune.workflows.search.timing import Timings
from autotune.workflows.search.trial_budget import BASELINE_EVERY, least_trials, trials_to_go
from autotune.workflows.trials import Trial

# Time is kept back for confirming the baseline and two finalists, up to this share of the budget.
_USUAL_MEMBERS, _MAX_CONFIRMATION_SHARE = 3, 0.6
_RESERVED_ROUNDS = MIN_ROUNDS + 1  # one is for the error of the estimate
# After this share of the time for exploration, the race goes before new trials.
_RACE_FROM_SHARE = 0.6
# With ``trials: auto``, exploration usually has this many times its least number of trials.
_USUAL_TRIALS = 1.5
# At this noise between runs, a race takes all the runs that it may.
_FULL_RACE_NOISE, _ASSUMED_NOISE = 0.15, 0.15
_NOISE_BETWEEN_RUNS = 1.5  # as a multiple of that within one
_UNKNOWN_SEC = 0.01


class Schedule:
    def __init__(self, state: RunState) -> None:
        self.explored_sec: list[float] = []  # each new trial's time, including its proposal
        self.has_explored = False  # True once further trials are not worth their time
        self._state = state
        self._timings: tuple[Run, Timings] | None = None
        self._budget_sec = state.run.experiment.request.budget.time
        began = state.clock() - state.setup_sec
        self.deadline = began + self._budget_sec if self._budget_sec else None

    @property
    def timings(self) -> Timings:
        if self._timings is None or self._timings[0] is not self._state.run:
            self._timings = self._state.run, Timings(self._state.run)
        return self._timings[1]

    def exploration_deadline(self) -> float | None:
        if self.deadline is None or self._budget_sec is None:
            return None
        reserve_sec = _USUAL_MEMBERS * _RESERVED_ROUNDS * self.confirming_run_sec()
        return self.deadline - min(reserve_sec, _MAX_CONFIRMATION_SHARE * self._budget_sec)

    def race_start(self, began: float) -> float:
        deadline = self.exploration_deadline()
        return math.inf if deadline is None else began + _RACE_FROM_SHARE * (deadline - began)

    def affordable_finalists(self, baseline: Trial, chosen: list[Trial]) -> int | None:
        """How many finalists there is time to confirm, or None for all of them."""
        runs = self._parallel_rounds() * self._remaining_sec() / self.confirming_run_sec()
        needed = [runs_to_go(baseline, chosen[: n + 1]) for n in range(len(chosen))]
        if all(need <= runs for need in needed):
            return None
        # Include an unsettled one, if there is any, so that running again makes progress.
        return max(sum(need <= runs for need in needed), needed.count(0) + 1)

    def confirming_run_sec(self) -> float:
        timings = self.timings
        confirmed = [m.wall_sec for m in self._state.run.speed_runs if m.ok and m.round]
        if len(confirmed) >= _USUAL_MEMBERS:
            return max(fmean(confirmed), _UNKNOWN_SEC)
        return timings.run_sec(timings.confirming, timings.confirms_cold)

    def cold_run_sec(self) -> float:
        return self.timings.run_sec(self._state.run.experiment.timing, cold=True)

    def exploring_run_sec(self) -> float:
        """The first forks also start their servers, so the latest trials say most."""
        if len(self.explored_sec) > 4:
            return fmean(self.explored_sec[len(self.explored_sec) // 2 :])
        return self.timings.run_sec(self.timings.exploring)

    def seconds_left(self, baseline: Trial, trials: list[Trial], confirming: bool) -> float:
        noise, chosen = repeat_noise(trials), finalists(trials)
        if noise is None:
            within = self.timings.first_noise
            noise = _ASSUMED_NOISE if within is None else _NOISE_BETWEEN_RUNS * within
        rounds = usual_rounds(noise)
        if confirming:
            runs = runs_to_go(baseline, chosen)
            if runs and len(baseline.rounds) < MIN_ROUNDS:
                runs += (rounds - MIN_ROUNDS) * (len(chosen) + 1)
        else:
            runs = rounds * max(len(chosen) + 1, _USUAL_MEMBERS)
        seconds = runs * self.confirming_run_sec() / self._parallel_rounds()
        if not confirming:
            seconds += self._exploring_sec(trials, noise) / len(self._state.nodes)
        return min(seconds, self._remaining_sec())

    def _exploring_sec(self, trials: list[Trial], noise: float) -> float:
        experiment = self._state.run.experiment
        to_go = trials_to_go(experiment, trials)
        if experiment.request.budget.trials == "auto" and experiment.request.sampler == "auto":
            usual = _USUAL_TRIALS * least_trials(experiment)
            to_go = 0 if self.has_explored else min(to_go, max(round(usual) - len(trials), 3))
        raced = sum(len(trial.explored[1:]) for trial in trials if not trial.is_baseline)
        longest_race = most_race_runs(len(trials) + to_go, self.timings.cost)
        usual_race = longest_race * min(noise / _FULL_RACE_NOISE, 1)
        race_sec = min(self.timings.run_sec(self.timings.racing), self.exploring_run_sec())
        seconds = to_go * self.exploring_run_sec() + max(usual_race - raced, 0) * race_sec
        return seconds * (1 + 1 / BASELINE_EVERY)

    def _remaining_sec(self) -> float:
        return math.inf if self.deadline is None else self.deadline - self._state.clock()

    def _parallel_rounds(self) -> int:
        return min(len(self._state.nodes), MIN_ROUNDS)
