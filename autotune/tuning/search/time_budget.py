"""Divides one invocation's time between the stages, and estimates how long runs take."""

import math
from statistics import fmean

import numpy as np

from autotune.analysis.trials import Trial
from autotune.runner.executor import RunState
from autotune.stats.intervals import MIN_ROUNDS
from autotune.store.run import Run
from autotune.tuning.search.picks import finalists
from autotune.tuning.search.race import most_race_runs
from autotune.tuning.search.rounds import runs_to_go
from autotune.tuning.search.runs_left import Outlook
from autotune.tuning.search.timing import Timings
from autotune.tuning.search.trial_budget import BASELINE_EVERY, least_trials, trials_to_go

# Time is kept back for confirming the baseline and two finalists, up to this share of the budget.
_USUAL_MEMBERS, _MAX_CONFIRMATION_SHARE = 3, 0.6
_RESERVED_ROUNDS = MIN_ROUNDS + 1  # one is for the error of the estimate
# After this share of the time for exploration, the race goes before new trials.
_RACE_FROM_SHARE = 0.6
# With ``trials: auto``, exploration usually has this many times its least number of trials, and
# more in proportion to the noise. One that has gone past that usually has a few more.
_USUAL_TRIALS, _TRIALS_BY_NOISE, _TRIALS_AFTER_USUAL = 1.15, 3.0, 2
_UNKNOWN_SEC = 0.01


class Schedule:
    def __init__(self, state: RunState) -> None:
        self.explored_sec: list[float] = []  # each new trial's time, including its proposal
        self.has_explored = False  # True once further trials are not worth their time
        # False while the model expects no gain from a new trial. The race may still change that.
        self.expects_gain = True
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
        """The median forecast, with the run that is about to start."""
        outlook, chosen = Outlook(trials, self.timings.first_noise), finalists(trials)
        runs = outlook.confirming_runs(baseline, chosen)
        seconds = np.zeros(len(runs))
        if not confirming:
            to_go = self._trials_to_come(trials, outlook.noise)
            raced = sum(len(trial.explored[1:]) for trial in trials if not trial.is_baseline)
            most = most_race_runs(len(trials) + to_go, self.timings.cost) - raced
            trial_sec = race_sec = self.timings.run_sec(self.timings.racing)
            if self.timings.racing != self.timings.exploring:
                trial_sec = self.exploring_run_sec()
            seconds += to_go * trial_sec + outlook.race_runs(to_go, most) * race_sec
            seconds *= (1 + 1 / BASELINE_EVERY) / len(self._state.nodes)
            if to_go:
                runs = np.maximum(runs, _USUAL_MEMBERS * MIN_ROUNDS)
        seconds += runs * self.confirming_run_sec() / self._parallel_rounds()
        return min(max(float(np.median(seconds)), _UNKNOWN_SEC), self._remaining_sec())

    def _trials_to_come(self, trials: list[Trial], noise: float) -> int:
        experiment = self._state.run.experiment
        to_go = trials_to_go(experiment, trials)
        if experiment.request.budget.trials != "auto" or experiment.request.sampler != "auto":
            return to_go
        if self.has_explored or not self.expects_gain:
            return 0
        usual = (_USUAL_TRIALS + _TRIALS_BY_NOISE * noise) * least_trials(experiment)
        return min(to_go, max(round(usual) - len(trials), _TRIALS_AFTER_USUAL))

    def _remaining_sec(self) -> float:
        return math.inf if self.deadline is None else self.deadline - self._state.clock()

    def _parallel_rounds(self) -> int:
        return min(len(self._state.nodes), MIN_ROUNDS)
