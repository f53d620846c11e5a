"""Takes one measurement for the search: makes its job, runs it, stores it and announces it."""

from collections.abc import Sequence
from dataclasses import replace

from autotune.analysis.trials import Trial, build_trials
from autotune.errors import TrainerError
from autotune.records import RATE, Config, Job, Measurement, Stage, Status
from autotune.store import Journal
from autotune.study.jobs import describe_failure, make_job
from autotune.study.progress import Listener, Step
from autotune.study.schedule import Schedule
from autotune.trial.runner import Runner
from autotune.trial.supervisor import OutOfTime

# A baseline that has run before may fail this often in a row before the search gives up.
_BASELINE_ATTEMPTS = 3
# A run that the time budget cuts off is stored as timed out if it had this many times as long as
# the others need. Otherwise the next invocation would propose it again, and spend its time too.
_OVERDUE_RUNS = 3


class Bench:
    def __init__(
        self, journal: Journal, runner: Runner, listener: Listener, schedule: Schedule
    ) -> None:
        self._journal, self._runner, self._listener = journal, runner, listener
        self._space, self._schedule = journal.run.space, schedule
        self.trials = build_trials(self._space, self.measurements)
        self.has_measured = False  # in this invocation

    @property
    def measurements(self) -> Sequence[Measurement]:
        return self._journal.run.speed_runs

    @property
    def baseline(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.is_baseline), None)

    def measure(self, config: Config, round_: int, deadline: float | None) -> None:
        """Raises OutOfTime at the deadline, and TrainerError if the baseline keeps failing."""
        space = self._space
        for _ in range(_BASELINE_ATTEMPTS):
            measurement = self._measure_once(config, round_, deadline)
            if measurement.ok or space.key(config) != space.baseline_key:
                return
            if not any(
                m.ok and space.key(m.config) == space.baseline_key for m in self.measurements
            ):
                break
        raise TrainerError(describe_failure(measurement, self._journal.run.folder))

    def _measure_once(self, config: Config, round_: int, deadline: float | None) -> Measurement:
        space, schedule, key = self._space, self._schedule, self._space.key(config)
        keys = [space.key(trial.config) for trial in self.trials]
        number = keys.index(key) if key in keys else len(keys)
        start, usual_sec = schedule.clock(), schedule.fresh_run_sec()
        if deadline is not None and not self.has_measured:
            deadline = max(deadline, start + _OVERDUE_RUNS * usual_sec)  # always get somewhere
        elif deadline is not None and start + schedule.run_sec(bool(round_)) > deadline:
            raise OutOfTime
        stage = Stage.CONFIRM if round_ else Stage.EXPLORE
        seed, label = self._journal.run.header.seed + round_, f"trial-{number}"
        job = make_job(self._journal, config, stage, round_, seed, label, speed_trial=True)
        job = replace(job, deadline=deadline)
        step = self._step(job, "baseline" if key == space.baseline_key else f"trial {number}")
        self._listener.started(step)
        try:
            measurement = self._runner.measure(job)
        except OutOfTime:
            took_sec = schedule.clock() - start
            if took_sec < _OVERDUE_RUNS * usual_sec or key == space.baseline_key:
                raise
            measurement = _overdue(job, took_sec, usual_sec)
        self._journal.append(measurement)
        self.has_measured = True
        self.trials = build_trials(space, self.measurements)
        self._listener.finished(step, measurement, self.trials[number])
        return measurement

    def _step(self, job: Job, name: str) -> Step:
        feasible, baseline = [trial for trial in self.trials if trial.feasible], self.baseline
        left = (
            self._schedule.seconds_left(baseline, self.trials, bool(job.round))
            if baseline
            else None
        )
        return Step(
            label=f"round {job.round}, {name}" if job.round else name,
            best=max(feasible, key=lambda trial: trial.metrics[RATE], default=None),
            seconds_left=left,
        )


def _overdue(job: Job, took_sec: float, usual_sec: float) -> Measurement:
    reason = (
        f"not done after {took_sec:.0f} s, when budget.time ran out; "
        f"other runs took {usual_sec:.1f} s"
    )
    known = (job.config, job.stage, job.round, job.seed)
    return Measurement(*known, Status.TIMED_OUT, reason, wall_sec=took_sec, log=job.log)
