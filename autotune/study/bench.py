"""Takes the search's measurements: makes each job, stores its result and announces it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from autotune.analysis.cutoffs import cutoffs
from autotune.analysis.trials import Trial, baseline_of, build_trials
from autotune.errors import TrainerError
from autotune.records import RATE, Config, Job, Measurement, Stage, Status
from autotune.store import Journal
from autotune.study.dispatch import Dispatcher
from autotune.study.jobs import describe_failure, make_job, why_unfit
from autotune.study.progress import Listener, Step
from autotune.study.schedule import Schedule
from autotune.trial.nodes import OutOfTime, Runner

# A baseline that has run before may fail this often in a row before its node is given up.
_BASELINE_ATTEMPTS = 3
# A run that the time budget cuts off is stored as timed out if it had this many times as long as
# the others need. Otherwise the next invocation would propose it again, and spend its time too.
_OVERDUE_RUNS = 3


@dataclass(frozen=True)
class Plan:
    config: Config
    deadline: float | None
    round: int = 0
    repeat: int = 0


class Bench:
    def __init__(
        self, journal: Journal, runner: Runner, listener: Listener, schedule: Schedule
    ) -> None:
        self._journal, self._listener = journal, listener
        self._space, self._schedule = journal.run.space, schedule
        self._dispatcher = Dispatcher(runner, listener, self._space.baseline)
        self._started: dict[str, tuple[float, Step]] = {}
        self._failed_baselines: dict[str, list[Job]] = {}  # in a row, by node
        self.trials = build_trials(self._space, self.measurements)
        self.measured_on: set[str] = set()  # the nodes, in this invocation

    @property
    def measurements(self) -> Sequence[Measurement]:
        return self._journal.run.speed_runs

    @property
    def baseline(self) -> Trial | None:
        return baseline_of(self.trials)

    @property
    def nodes(self) -> int:
        return len(self._dispatcher.nodes)

    @property
    def running(self) -> list[Job]:
        return list(self._dispatcher.running.values())

    def run(self, plan: Callable[[str], Plan | None]) -> None:
        """Asks ``plan`` for each idle node. Raises OutOfTime, and TrainerError for the baseline."""

        def next_job(node: str) -> Job | None:
            began = self._schedule.clock()
            planned = self._retry(node) or plan(node)
            return self._job(planned, node, began) if planned else None

        self._dispatcher.run(next_job, self._keep)

    def trial_of(self, config: Config) -> Trial | None:
        key = self._space.key(config)
        return next((t for t in self.trials if self._space.key(t.config) == key), None)

    def next_repeat(self, config: Config) -> int:
        key = self._space.key(config)
        runs: list[Measurement | Job] = [*self.measurements, *self.running]
        return max((r.repeat + 1 for r in runs if self._space.key(r.config) == key), default=0)

    def orphan(self) -> Config | None:
        """A config whose first run was lost with its node, and is to be made again."""
        taken = [self._space.baseline, *(job.config for job in self.running)]
        lost = (job.config for job in self._dispatcher.lost if job.config not in taken)
        return next((config for config in lost if not self.trial_of(config)), None)

    def _retry(self, node: str) -> Plan | None:
        if failed := self._failed_baselines.get(node):
            return Plan(
                failed[-1].config, self._schedule.deadline, failed[-1].round, failed[-1].repeat
            )
        return None

    def _job(self, plan: Plan, node: str, began: float) -> Job:
        space, schedule, deadline = self._space, self._schedule, plan.deadline
        now, trial = schedule.clock(), self.trial_of(plan.config)
        if deadline is not None and not self.measured_on:  # always get somewhere
            deadline = max(deadline, now + _OVERDUE_RUNS * schedule.fresh_run_sec())
        elif deadline is not None and now + schedule.run_sec(bool(plan.round)) > deadline:
            raise OutOfTime
        number = trial.number if trial else len(self.trials)
        stage = Stage.CONFIRM if plan.round else Stage.EXPLORE
        seed, label = self._journal.run.header.seed + plan.round, f"trial-{number}"
        if node and trial is None:  # a trial gets its number when it ends, and others may end first
            label = "baseline" if space.is_baseline(plan.config) else "trial"
        job = make_job(self._journal, plan.config, stage, plan.round, seed, label, speed_trial=True)
        job = replace(job, deadline=deadline, repeat=plan.repeat, node=node)
        seconds = job.timing.duration_sec
        if plan.round:
            seconds = schedule.confirming_duration_sec()
        elif plan.repeat and not space.is_baseline(plan.config):
            seconds = schedule.racing_duration_sec()
        elif trial is None and self.baseline and not space.is_baseline(plan.config):
            job = replace(job, cutoffs=cutoffs(space, self.trials, self.baseline, node))
        job = replace(job, timing=replace(job.timing, duration_sec=seconds))
        self._started[node] = began, self._step(job, number)
        self._listener.started(self._started[node][1])
        return job

    def _keep(self, job: Job, end: Measurement | OutOfTime) -> None:
        (began, step), is_baseline = (
            self._started.pop(job.node),
            self._space.is_baseline(job.config),
        )
        took_sec, usual_sec = self._schedule.clock() - began, self._schedule.fresh_run_sec()
        if isinstance(end, OutOfTime):
            if took_sec < _OVERDUE_RUNS * usual_sec or is_baseline or job.repeat:
                raise end
            end = _overdue(job, took_sec, usual_sec)
        if not (job.round or job.repeat or is_baseline):
            self._schedule.explored_sec.append(took_sec)
        self._journal.append(end)
        self.measured_on.add(job.node)
        self.trials = build_trials(self._space, self.measurements)
        trial = self.trial_of(job.config)
        assert trial
        self._listener.finished(
            replace(step, label=_label(job, trial.number, is_baseline)), end, trial
        )
        if is_baseline and end.ok:
            self._failed_baselines.pop(job.node, None)
        elif is_baseline:
            self._note_failed_baseline(job, end)

    def _note_failed_baseline(self, job: Job, failure: Measurement) -> None:
        failed = self._failed_baselines.setdefault(job.node, [])
        failed.append(job)
        has_run = any(m.ok and self._space.is_baseline(m.config) for m in self.measurements)
        if has_run and len(failed) < _BASELINE_ATTEMPTS:
            return
        if self.nodes == 1:
            raise TrainerError(describe_failure(failure, self._journal.run.folder))
        self._dispatcher.retire(job.node, why_unfit(failure))

    def _step(self, job: Job, number: int) -> Step:
        eligible, baseline = [trial for trial in self.trials if trial.eligible], self.baseline
        left = None
        if baseline:
            left = self._schedule.seconds_left(baseline, self.trials, bool(job.round), self.nodes)
        shown = self._space.changes(job.config) or job.config  # the baseline in full
        return Step(
            label=_label(job, number, self._space.is_baseline(job.config)),
            best=max(eligible, key=lambda trial: trial.metrics[RATE], default=None),
            seconds_left=left,
            config={} if job.round or job.repeat else shown,
        )


def _label(job: Job, number: int, is_baseline: bool) -> str:
    name = "baseline" if is_baseline else f"trial {number}"
    if job.round:
        return f"round {job.round}, {name}"
    return f"{name} again" if job.repeat else name


def _overdue(job: Job, took_sec: float, usual_sec: float) -> Measurement:
    reason = (
        f"not done after {took_sec:.0f} s, when budget.time ran out; "
        f"other runs took {usual_sec:.1f} s"
    )
    return replace(job.blank(Status.TIMED_OUT, reason), wall_sec=took_sec)
