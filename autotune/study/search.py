"""A search: the baseline, then exploration, then confirmation.

Each decision follows from the stored measurements, so resuming is no special case.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import count, takewhile

from autotune.analysis.findings.search_state import SAME_FAILURES, common_failure
from autotune.analysis.picks import finalists
from autotune.analysis.trials import trials_to_go
from autotune.records import Stage
from autotune.store import Journal
from autotune.study.bench import Bench
from autotune.study.confirm import next_confirmation
from autotune.study.jobs import expects_updates
from autotune.study.progress import Listener
from autotune.study.proposer import propose
from autotune.study.schedule import Schedule
from autotune.trial.runner import Runner
from autotune.trial.supervisor import OutOfTime

# After a longer break the machine may be another, so a round is begun anew instead of finished.
_SAME_ROUND_SEC = 600


class Search:
    def __init__(
        self,
        journal: Journal,
        runner: Runner,
        listener: Listener,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        run = journal.run
        self._space, self._seed, self._listener = run.space, run.header.seed, listener
        self._journal = journal
        self._schedule = Schedule(journal, clock)
        self._bench = Bench(journal, runner, listener, self._schedule)
        self._was_edited = run.header.history[-1].first_measurement == len(run.measurements)

    def run(self) -> None:
        """Raises TrainerError if the baseline cannot be measured."""
        bench = self._bench
        if bench.baseline is None or bench.baseline.failure:
            bench.measure(self._space.baseline, round_=0, deadline=None)
        try:
            self._explore()
        except OutOfTime:
            self._listener.notice("Exploration has used its share of budget.time.")
            if not finalists(bench.trials):
                return
        try:
            self._confirm()
        except OutOfTime:
            self._listener.notice("budget.time is used up. Run again to finish confirming.")

    def _explore(self) -> None:
        bench, schedule = self._bench, self._schedule
        deadline = schedule.exploration_deadline()
        for new_trials in count():
            self._repeat_if_disturbed(deadline)
            if self._baseline_missed_its_updates():
                bench.measure(self._space.baseline, round_=0, deadline=None)
            trials, start = bench.trials, schedule.clock()
            room = trials_to_go(self._space, trials)
            # An edit may have mended the cause, so it earns as many tries as a new search.
            tried = new_trials if self._was_edited else sum(not t.exclusion for t in trials) - 1
            if not room or (tried >= SAME_FAILURES and common_failure(trials)):
                return
            config = propose(self._space, trials, self._seed, None if deadline else room)
            if config is None:
                return
            # No time is kept back for confirmation while there is nothing to confirm.
            bench.measure(config, 0, deadline if finalists(trials) else schedule.deadline)
            schedule.explored_sec.append(schedule.clock() - start)

    def _confirm(self) -> None:
        bench, deadline = self._bench, self._schedule.deadline
        assert bench.baseline
        most = self._schedule.affordable_finalists(bench.baseline, finalists(bench.trials))
        while planned := next_confirmation(
            bench.baseline, finalists(bench.trials)[:most], *self._latest_round()
        ):
            trial, round_ = planned
            bench.measure(trial.config, round_, deadline)
            self._repeat_if_disturbed(deadline)

    def _latest_round(self) -> tuple[int, bool]:
        """Its number, and whether runs made now would still be a pair with those in it."""
        measurements = self._bench.measurements
        last, now = measurements[-1], datetime.now(UTC)
        is_open = last.stage is Stage.CONFIRM
        if not self._bench.has_measured:
            began = datetime.fromisoformat(last.started_at) if last.started_at else now
            break_sec = now.timestamp() - began.timestamp() - last.wall_sec
            is_open = is_open and not self._was_edited and break_sec < _SAME_ROUND_SEC
        return max(measurement.round for measurement in measurements), is_open

    def _repeat_if_disturbed(self, deadline: float | None) -> None:
        """Once. If a repeat was disturbed too, the load is steady, and more would not help."""
        measurements = self._bench.measurements
        good = (measurement for measurement in reversed(measurements) if measurement.ok)
        streak = list(takewhile(lambda measurement: measurement.disturbance, good))
        slots = {(self._space.key(measurement.config), measurement.round) for measurement in streak}
        last = measurements[-1]
        if last.disturbance and len(slots) == len(streak):
            config = self._space.in_todays_terms(last.config)
            if not self._space.exclusion(config):
                self._bench.measure(config, last.round, deadline)

    def _baseline_missed_its_updates(self) -> bool:
        """True if it was measured while still filling its buffer, as another trial has shown."""
        baseline = self._bench.baseline
        if baseline is None or baseline.rounds or "updates_per_step" in baseline.metrics:
            return False
        return bool(expects_updates(self._journal.run))
