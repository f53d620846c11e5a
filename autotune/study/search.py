"""A search: the baseline, exploration, a race among the fastest, then confirmation.

Each decision follows from the stored measurements, so resuming is no special case.
"""

import time
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import takewhile

from autotune.analysis.cutoffs import stopped_in_vain
from autotune.analysis.picks import finalists
from autotune.analysis.race import next_entrant
from autotune.analysis.trials import SAME_FAILURES, common_failure, trials_to_go
from autotune.records import Config, Job, Measurement, Stage, Status
from autotune.store import Journal
from autotune.study.bench import Bench, Plan
from autotune.study.confirm import next_confirmation
from autotune.study.jobs import expects_updates, runs_the_baseline
from autotune.study.progress import Listener
from autotune.study.proposer import propose
from autotune.study.schedule import Schedule
from autotune.trial.nodes import OutOfTime, Runner

# After a longer break the machine may be another, so a round is begun anew instead of finished.
_SAME_ROUND_SEC = 600
# A node runs the baseline again after this many others, which shows whether its pace has changed.
_BASELINE_EVERY = 10
# A race has at most this many runs for each trial, and in all.
_RACE_RUNS_PER_TRIAL, _MAX_RACE_RUNS = 3, 90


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
        self._earlier_trials = len(self._bench.trials)

    def run(self) -> None:
        """Raises TrainerError if the baseline cannot be measured."""
        bench, schedule = self._bench, self._schedule
        if bench.baseline is None or bench.baseline.failure:
            self._run_the_baseline()
        try:
            deadline, race_from = schedule.exploration_deadline(), schedule.race_start()
            bench.run(lambda node: self._next_exploration(node, deadline, race_from))
        except OutOfTime:
            self._listener.notice("Exploration has used its share of budget.time.")
            if not finalists(bench.trials):
                return
        try:
            assert bench.baseline
            most = schedule.affordable_finalists(
                bench.baseline, finalists(bench.trials), bench.nodes
            )
            bench.run(lambda node: self._next_confirmation(node, most))
        except OutOfTime:
            self._listener.notice("budget.time is used up. Run again to finish confirming.")

    def _run_the_baseline(self) -> None:
        """Once on each node."""
        bench, baseline, asked = self._bench, self._space.baseline, set[str]()

        def plan(node: str) -> Plan | None:
            is_due = node not in asked
            asked.add(node)
            return Plan(baseline, None, repeat=bench.next_repeat(baseline)) if is_due else None

        bench.run(plan)

    def _next_exploration(self, node: str, deadline: float | None, race_from: float) -> Plan | None:
        bench, baseline = self._bench, self._space.baseline
        if plan := self._if_disturbed(node, deadline) or self._if_baseline_fell_short(node):
            return plan
        is_late, has_room = self._schedule.clock() > race_from, self._has_room()
        config = self._stopped_in_vain() or bench.orphan()
        entrant = self._next_entrant() if not config and (is_late or not has_room) else None
        if not (config or entrant or has_room):
            return None
        # No time is kept back for confirmation while there is nothing to confirm.
        if deadline is not None and not finalists(bench.trials):
            deadline = self._schedule.deadline
        if again := baseline if self._baseline_is_due(node) else entrant:
            return Plan(again, deadline, repeat=bench.next_repeat(again))
        config = config or propose(self._space, bench.trials, self._first_runs(), self._seed)
        return Plan(config, deadline) if config else None

    def _first_runs(self) -> list[Config]:
        """The configs that are running, and are no trials yet."""
        return [job.config for job in self._bench.running if not self._bench.trial_of(job.config)]

    def _has_room(self) -> bool:
        trials = self._bench.trials
        tried = sum(not trial.exclusion for trial in trials) - 1
        if self._was_edited:  # which may have mended the cause, so it earns as many tries again
            tried = min(tried, len(trials) - self._earlier_trials)
        is_hopeless = tried >= SAME_FAILURES and common_failure(trials)
        return trials_to_go(self._space, trials) > len(self._first_runs()) and not is_hopeless

    def _next_entrant(self) -> Config | None:
        """A race is for new trials, and is over once confirmation has begun."""
        bench = self._bench
        latest = list(takewhile(lambda m: m.stage is Stage.EXPLORE, reversed(bench.measurements)))
        before = bench.measurements[: len(bench.measurements) - len(latest)]
        has_new_trials = len({self._space.key(m.config) for m in before}) < len(bench.trials)
        runs: list[Measurement | Job] = [*latest, *bench.running]
        runs = [run for run in runs if not self._space.is_baseline(run.config)]
        most = min(_RACE_RUNS_PER_TRIAL * len(bench.trials), _MAX_RACE_RUNS)
        repeats = sum(bool(run.repeat) for run in runs)
        if not has_new_trials or repeats >= most:
            return None
        under_way = (bench.trial_of(job.config) for job in bench.running)
        entrant = next_entrant(bench.trials, Counter(trial.number for trial in under_way if trial))
        return entrant.config if entrant else None

    def _baseline_is_due(self, node: str) -> bool:
        here = [m for m in self._bench.measurements if m.node == node][-_BASELINE_EVERY:]
        is_recent = any(self._space.is_baseline(m.config) for m in here)
        return not (is_recent and runs_the_baseline(self._journal.run, node))

    def _stopped_in_vain(self) -> Config | None:
        running = [job.config for job in self._bench.running]
        configs = (trial.config for trial in stopped_in_vain(self._space, self._bench.trials))
        return next((config for config in configs if config not in running), None)

    def _next_confirmation(self, node: str, most: int | None) -> Plan | None:
        bench, deadline = self._bench, self._schedule.deadline
        if plan := self._if_disturbed(node, deadline):
            return plan
        is_proven = runs_the_baseline(self._journal.run, node)
        if is_proven and (config := self._stopped_in_vain()):
            return Plan(config, deadline)
        assert bench.baseline
        elsewhere = {job.round for job in bench.running if job.round}
        latest = max([*elsewhere, *(measurement.round for measurement in bench.measurements)])
        planned = next_confirmation(
            bench.baseline,
            finalists(bench.trials)[:most],
            self._open_round(node),
            elsewhere,
            latest,
        )
        if planned is None:
            return None
        trial, round_ = planned
        return Plan(trial.config if is_proven else self._space.baseline, deadline, round_)

    def _open_round(self, node: str) -> int | None:
        """The node's last, if runs made now would still be a pair with those in it."""
        last = next((m for m in reversed(self._bench.measurements) if m.node == node), None)
        if last is None or last.stage is not Stage.CONFIRM:
            return None
        if node not in self._bench.measured_on:
            now = datetime.now(UTC)
            began = datetime.fromisoformat(last.started_at) if last.started_at else now
            break_sec = now.timestamp() - began.timestamp() - last.wall_sec
            if self._was_edited or break_sec >= _SAME_ROUND_SEC:
                return None
        return last.round

    def _if_disturbed(self, node: str, deadline: float | None) -> Plan | None:
        """Once. If a repeat was disturbed too, the load is steady, and more would not help."""
        here = [m for m in self._bench.measurements if m.node == node]
        if not here or not here[-1].disturbance:
            return None
        streak = list(takewhile(lambda m: m.disturbance, (m for m in reversed(here) if m.ok)))
        slots = {(self._space.key(measurement.config), measurement.slot) for measurement in streak}
        config = self._space.in_todays_terms(here[-1].config)
        if len(slots) < len(streak) or self._space.exclusion(config):
            return None
        return Plan(config, deadline, *here[-1].slot)

    def _if_baseline_fell_short(self, node: str) -> Plan | None:
        """If its run ended before its updates, or was stopped while it was a mere trial."""
        baseline, run = self._bench.baseline, self._journal.run
        if baseline is None or baseline.rounds or not runs_the_baseline(run, node):
            return None
        awaits_updates = expects_updates(run)
        running = [job.repeat for job in self._bench.running if job.config == baseline.config]
        short = (
            m.repeat
            for m in baseline.explored
            if m.status is Status.STOPPED_EARLY
            or (awaits_updates and "updates_per_step" not in m.metrics)
        )
        repeat = next((repeat for repeat in short if repeat not in running), None)
        return None if repeat is None else Plan(baseline.config, None, repeat=repeat)
