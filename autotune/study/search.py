"""A search: the baseline, then exploration, then confirmation.

Each decision follows from the stored measurements, so resuming is no special case.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import takewhile
from statistics import fmean, median

from autotune.analysis.findings import SAME_FAILURES, common_failure
from autotune.analysis.picks import finalists
from autotune.analysis.statistics import MIN_ROUNDS
from autotune.analysis.trials import Trial, build_trials, trials_to_go
from autotune.errors import TrainerError
from autotune.records import RATE, Config, Job, Measurement, Stage, Status
from autotune.store import Journal, write_files
from autotune.study.confirm import next_confirmation, runs_to_go
from autotune.study.progress import Listener, Step
from autotune.study.proposer import propose
from autotune.trial.log import plain_lines
from autotune.trial.runner import Runner
from autotune.trial.supervisor import OutOfTime

# Time is kept back for the fewest rounds of the baseline and two finalists, but never most of it.
_USUAL_CONFIRMATION_RUNS = 3 * MIN_ROUNDS
_MAX_CONFIRMATION_SHARE = 0.6
# A baseline that has run before may fail this often in a row before the search gives up.
_BASELINE_ATTEMPTS = 3
_LOG_LINES_SHOWN = 15
# A run that the time budget cuts off is stored as timed out if it had this many times as long as
# the others need. Otherwise the next invocation would propose it again, and spend its time too.
_OVERDUE_RUNS = 3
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
        self._journal, self._runner, self._listener, self._clock = journal, runner, listener, clock
        self._space, self._seed = journal.run.space, journal.run.header.seed
        self._budget = self._space.request.budget
        self._deadline = clock() + self._budget.time if self._budget.time else None
        self._trials = build_trials(self._space, self._measurements)
        self._explore_sec: list[float] = []
        self._resumed_at = len(self._measurements)
        self._was_edited = journal.run.header.history[-1].first_measurement == self._resumed_at

    def run(self) -> None:
        """Raises TrainerError if the baseline cannot be measured."""
        while self._baseline is None or self._baseline.failure:
            self._measure(self._space.baseline, round_=0, deadline=None)
        try:
            self._explore()
        except OutOfTime:
            self._listener.notice("Exploration has used its share of budget.time.")
            if not finalists(self._trials):
                return
        try:
            self._confirm()
        except OutOfTime:
            self._listener.notice("budget.time is used up. Run again to finish confirming.")

    @property
    def _measurements(self) -> Sequence[Measurement]:
        return self._journal.run.measurements

    @property
    def _baseline(self) -> Trial | None:
        return next((trial for trial in self._trials if trial.is_baseline), None)

    def _explore(self) -> None:
        deadline = self._deadline
        if deadline is not None and self._budget.time:
            reserve_sec = _USUAL_CONFIRMATION_RUNS * self._fresh_run_sec()
            deadline -= min(reserve_sec, _MAX_CONFIRMATION_SHARE * self._budget.time)
        new_trials = 0
        while True:
            self._repeat_if_disturbed(deadline)
            if self._baseline_missed_its_updates():
                self._measure(self._space.baseline, 0, deadline=None)
                continue
            room = trials_to_go(self._space, self._trials)
            # An edit may have mended the cause, so it earns as many tries as a new search.
            tried = new_trials if self._was_edited else len(self._known_trials()) - 1
            if not room or (tried >= SAME_FAILURES and common_failure(self._trials)):
                return
            start = self._clock()
            config = propose(self._space, self._trials, self._seed, None if deadline else room)
            if config is None:
                return
            # No time is kept back for confirmation while there is nothing to confirm.
            self._measure(config, 0, deadline if finalists(self._trials) else self._deadline)
            self._explore_sec.append(self._clock() - start)
            new_trials += 1

    def _confirm(self) -> None:
        most = self._affordable_finalists()
        while self._baseline:
            chosen = finalists(self._trials)[:most]
            planned = next_confirmation(self._baseline, chosen, *self._latest_round())
            if planned is None:
                return
            self._measure(planned[0].config, planned[1], self._deadline)
            self._repeat_if_disturbed(self._deadline)

    def _latest_round(self) -> tuple[int, bool]:
        """Its number, and whether runs made now would still be a pair with those in it."""
        last = self._measurements[-1]
        is_open = last.stage is Stage.CONFIRM
        if len(self._measurements) == self._resumed_at:
            began = datetime.fromisoformat(last.started_at or datetime.now(UTC).isoformat())
            break_sec = (datetime.now(UTC) - began).total_seconds() - last.wall_sec
            is_open = is_open and not self._was_edited and break_sec < _SAME_ROUND_SEC
        return max(measurement.round for measurement in self._measurements), is_open

    def _affordable_finalists(self) -> int | None:
        """Better to confirm the fastest alone than to leave all of them short of a verdict."""
        chosen, baseline = finalists(self._trials), self._baseline
        if self._deadline is None or baseline is None:
            return None
        runs = (self._deadline - self._clock()) / self._fresh_run_sec()
        fitting = (n for n in range(len(chosen), 0, -1) if runs_to_go(baseline, chosen[:n]) <= runs)
        # Some that are not settled yet, if any, so that running again always makes progress.
        idle = sum(not runs_to_go(baseline, chosen[: n + 1]) for n in range(len(chosen)))
        return max(next(fitting, 0), idle + 1)

    def _repeat_if_disturbed(self, deadline: float | None) -> None:
        """Once. If a repeat was disturbed too, the load is steady, and more would not help."""
        good = (measurement for measurement in reversed(self._measurements) if measurement.ok)
        streak = list(takewhile(lambda measurement: measurement.disturbance, good))
        slots = {(self._space.key(measurement.config), measurement.round) for measurement in streak}
        last = self._measurements[-1]
        if last.disturbance and len(slots) == len(streak):
            config = self._space.in_todays_terms(last.config)
            if not self._space.exclusion(config):
                self._measure(config, last.round, deadline)

    def _baseline_missed_its_updates(self) -> bool:
        """True if it was measured while still filling its buffer, as another trial has shown."""
        baseline = self._baseline
        trained = baseline is not None and "updates_per_step" in baseline.metrics
        return not trained and bool(self._expects_updates()) and not (baseline and baseline.rounds)

    def _expects_updates(self) -> bool | None:
        good = [measurement for measurement in self._measurements if measurement.ok]
        if self._space.built_in or any("updates_per_step" in m.metrics for m in good):
            return True
        patterns = self._space.output_format
        return False if good or (patterns and not patterns.updates) else None

    def _measure(self, config: Config, round_: int, deadline: float | None) -> None:
        """A failed baseline is measured again on the spot, or ends the search."""
        for _ in range(_BASELINE_ATTEMPTS):
            measurement, trial = self._measure_once(config, round_, deadline)
            if measurement.ok or not trial.is_baseline:
                return
            key = self._space.baseline_key
            if not any(m.ok and self._space.key(m.config) == key for m in self._measurements):
                break
        raise TrainerError(self._describe_failure(measurement))

    def _measure_once(
        self, config: Config, round_: int, deadline: float | None
    ) -> tuple[Measurement, Trial]:
        space, key = self._space, self._space.key(config)
        keys = [space.key(trial.config) for trial in self._trials]
        number = keys.index(key) if key in keys else len(keys)
        expected_sec = self._fresh_run_sec() if round_ else self._explored_run_sec()
        start, overdue_sec = self._clock(), _OVERDUE_RUNS * self._fresh_run_sec()
        if deadline is not None and len(self._measurements) == self._resumed_at:
            deadline = max(deadline, start + overdue_sec)  # every invocation gets somewhere
        elif deadline is not None and start + expected_sec > deadline:
            raise OutOfTime
        seed, (log, trial_dir) = self._seed + round_, self._journal.next_places(number)
        invocation = space.invocation(config, seed, trial_dir, speed_trial=True)
        write_files(invocation)
        job = Job(
            config=config,
            fixed=space.fixed,
            stage=Stage.CONFIRM if round_ else Stage.EXPLORE,
            round=round_,
            seed=seed,
            invocation=invocation,
            gpus=space.gpus(config),
            timing=space.timing,
            expects_updates=self._expects_updates(),
            longest_pause_sec=max(
                (m.longest_pause_sec for m in self._measurements if m.ok), default=0.0
            ),
            log=log,
            patterns=asdict(space.output_format) if space.output_format else None,
            scale=space.scale(config),
            deadline=deadline,
        )
        name = "baseline" if key == space.baseline_key else f"trial {number}"
        feasible = [trial for trial in self._trials if trial.feasible]
        step = Step(
            job=job,
            label=f"round {round_}, {name}" if round_ else name,
            best=max(feasible, key=lambda trial: trial.metrics[RATE], default=None),
            seconds_left=self._seconds_left(confirming=bool(round_)),
        )
        self._listener.started(step)
        try:
            measurement = self._runner.measure(job)
        except OutOfTime:
            took_sec = self._clock() - start
            if took_sec < overdue_sec or key == space.baseline_key:
                raise
            reason = (
                f"not done after {took_sec:.0f} s, when budget.time ran out; "
                f"other runs took {self._fresh_run_sec():.1f} s"
            )
            measurement = Measurement(
                config,
                job.stage,
                round_,
                seed,
                Status.TIMED_OUT,
                reason,
                wall_sec=took_sec,
                log=log,
            )
        self._journal.append(measurement)
        self._trials = build_trials(space, self._measurements)
        self._listener.finished(step, measurement, self._trials[number])
        return measurement, self._trials[number]

    def _known_trials(self) -> list[Trial]:
        return [trial for trial in self._trials if not trial.exclusion]

    def _fresh_run_sec(self) -> float:
        fresh = [m.wall_sec for m in self._measurements if m.ok and not m.warm_start]
        return max(fmean(fresh), 0.01) if fresh else 0.01

    def _explored_run_sec(self) -> float:
        timing = self._space.timing
        least_sec = timing.warmup_sec + timing.duration_sec
        return median(self._explore_sec) if len(self._explore_sec) > 2 else least_sec

    def _seconds_left(self, confirming: bool) -> float | None:
        if self._baseline is None:
            return None
        if confirming:
            seconds = runs_to_go(self._baseline, finalists(self._trials)) * self._fresh_run_sec()
        else:
            seconds = trials_to_go(self._space, self._trials) * self._explored_run_sec()
            seconds += _USUAL_CONFIRMATION_RUNS * self._fresh_run_sec()
        return seconds if self._deadline is None else min(seconds, self._deadline - self._clock())

    def _describe_failure(self, measurement: Measurement) -> str:
        log = self._journal.run.folder / measurement.log
        try:
            output = plain_lines(log.read_bytes())[2:]  # after the command and the config
        except OSError:
            output = []
        shown = "".join(f"\n  {line[:300]}" for line in output[-_LOG_LINES_SHOWN:])
        return (
            f"The baseline failed ({measurement.status}): {measurement.reason}"
            + (f"\nIts last lines:{shown}" if shown else "")
            + f"\nLog: {log}"
        )
