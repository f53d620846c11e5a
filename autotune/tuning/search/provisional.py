"""Tells the user of the leader so far, long before the search has ended."""

from collections.abc import Sequence

from autotune.analysis.trials import Trial, baseline_of
from autotune.records.text import settings, times
from autotune.runner.executor import RunState
from autotune.tuning.search.race import ranked

# It is told before the run that would end after this time, from when the user began to wait.
_DUE_SEC = 22.0


class Provisional:
    def __init__(self, state: RunState) -> None:
        self._state, self._began = state, state.clock() - state.waited_sec
        self._has_told = self._has_told_a_gain = False

    def tell_if_due(self, trials: Sequence[Trial], run_sec: float) -> None:
        if self._state.clock() + run_sec >= self._began + _DUE_SEC:
            self.tell(trials)

    def tell(self, trials: Sequence[Trial]) -> None:
        """It is told once, and again if the baseline led then and no longer does."""
        baseline, pool = baseline_of(trials), ranked(trials)
        if baseline is None or not baseline.runs or not pool or len(trials) < 2:
            return
        leader = pool[0]
        if self._has_told_a_gain or (self._has_told and leader.is_baseline):
            return
        self._has_told, self._has_told_a_gain = True, not leader.is_baseline
        answer = "nothing has beaten the baseline"
        if not leader.is_baseline:
            changes = settings(self._state.run.experiment.space.changed_settings(leader.config))
            gain = times(leader.explored_score / baseline.explored_score)
            answer = f"{gain} the env steps per second, with {changes}"
        self._state.listener.notice(f"Provisional answer, not confirmed yet: {answer}")
