"""What the stages of a search share: turning a choice into a task, and retrying the baseline."""

from abc import abstractmethod
from dataclasses import dataclass, replace

from autotune.execution.backend import OutOfTime
from autotune.execution.planner import Planner, ProgressUpdate, RunState, baseline_error
from autotune.execution.tasks import Cutoff, SpeedTask
from autotune.records import Config, SpeedMeasurement, Status
from autotune.store.run import Run
from autotune.workflows.search.early_stops import cutoffs_for
from autotune.workflows.search.schedule import Schedule
from autotune.workflows.search.wording import score_words
from autotune.workflows.trials import Trial, baseline_of, build_trials, expects_updates
from autotune.workflows.wording import speed_line

# A baseline that has worked before may fail this often in a row before its node is given up.
_BASELINE_ATTEMPTS = 3
# A run that the time budget cuts off is stored as timed out if it had this many times as long as
# others need. Otherwise the next invocation would propose it again, and lose its time too.
_OVERDUE_RUNS = 3


@dataclass(frozen=True)
class Choice:
    """The run that a stage wants next. ``round`` and ``repeat`` are as in SpeedMeasurement."""

    config: Config
    deadline: float | None
    round: int = 0
    repeat: int = 0


class SearchState:
    """The trials so far, and what the stages of one invocation pass on to each other."""

    def __init__(self, state: RunState) -> None:
        run = state.run
        self.state, self.schedule = state, Schedule(state)
        self._trials: list[Trial] = []
        self._trials_are_of: Run | None = None
        self.earlier_trials = len(self.trials)
        self.was_edited = run.header.history[-1].first_measurement == len(run.measurements)
        self.measured_on: set[str] = set()  # nodes
        self.failed_baselines: dict[str, list[SpeedTask]] = {}  # in a row, by node

    @property
    def trials(self) -> list[Trial]:
        if (run := self.state.run) is not self._trials_are_of:
            self._trials, self._trials_are_of = build_trials(run.experiment, run.speed_runs), run
        return self._trials

    @property
    def baseline(self) -> Trial | None:
        return baseline_of(self.trials)

    @property
    def running(self) -> list[SpeedTask]:
        return [task for task in self.state.running.values() if isinstance(task, SpeedTask)]

    def runs_on(self, node: str) -> list[SpeedMeasurement]:
        return [run for run in self.state.run.speed_runs if run.node == node]

    def trial_of(self, config: Config) -> Trial | None:
        key = self.state.run.experiment.space.key
        wanted = key(config)
        return next((trial for trial in self.trials if key(trial.config) == wanted), None)

    def next_repeat(self, config: Config) -> int:
        key = self.state.run.experiment.space.key
        runs: list[SpeedMeasurement | SpeedTask] = [*self.state.run.speed_runs, *self.running]
        return max((run.repeat + 1 for run in runs if key(run.config) == key(config)), default=0)


class SearchStage(Planner[SpeedTask, SpeedMeasurement]):
    def __init__(self, search: SearchState) -> None:
        self.search, self.state, self.schedule = search, search.state, search.schedule
        self.experiment = search.state.run.experiment
        self.space = self.experiment.space
        self._planned_at: dict[str, float] = {}  # by node, so that a trial's time has its proposal

    @abstractmethod
    def choose(self, node: str) -> Choice | None: ...

    def next_task(self, node: str) -> SpeedTask | None:
        self._planned_at[node] = self.state.clock()
        choice: Choice | None
        if failed := self.search.failed_baselines.get(node):
            last = failed[-1]
            choice = Choice(last.config, self.schedule.deadline, last.round, last.repeat)
        else:
            choice = self.choose(node)
        return self._task(choice, node) if choice else None

    def progress(self, task: SpeedTask) -> ProgressUpdate:
        trials, baseline, left_sec = self.search.trials, self.search.baseline, None
        if baseline:
            left_sec = self.schedule.seconds_left(baseline, trials, confirming=bool(task.round))
        best = max((t for t in trials if t.eligible), key=lambda trial: trial.score, default=None)
        return ProgressUpdate(
            self._label(task), left_sec, best_so_far=score_words(best) if best else ""
        )

    def review(self, task: SpeedTask, measurement: SpeedMeasurement) -> None:
        search, run = self.search, self.state.run
        search.measured_on.add(task.node)
        if not self.space.is_baseline(task.config):
            if not (task.round or task.repeat):
                self.schedule.explored_sec.append(self._seconds_taken(task))
        elif measurement.ok:
            search.failed_baselines.pop(task.node, None)
        else:
            failed = search.failed_baselines.setdefault(task.node, [])
            failed.append(task)
            has_worked = any(m.ok and self.space.is_baseline(m.config) for m in run.speed_runs)
            if has_worked and len(failed) < _BASELINE_ATTEMPTS:
                return
            if len(self.state.nodes) == 1:
                raise baseline_error(measurement, run.folder)
            self.state.retire_for_baseline(measurement)

    def describe(self, task: SpeedTask, measurement: SpeedMeasurement) -> str:
        trial = self.search.trial_of(task.config)
        note = trial.note if trial and measurement.ok else measurement.reason
        shown = self.space.changes(task.config) or task.config  # the baseline is shown in full
        return speed_line(
            self._label(task), measurement, {} if task.round or task.repeat else shown, note
        )

    def cut_off(self, task: SpeedTask) -> SpeedMeasurement:
        took_sec, usual_sec = self._seconds_taken(task), self.schedule.fresh_run_sec()
        if (
            took_sec < _OVERDUE_RUNS * usual_sec
            or task.repeat
            or self.space.is_baseline(task.config)
        ):
            raise OutOfTime
        reason = (
            f"not done after {took_sec:.0f} s, when budget.time ran out; "
            f"other runs took {usual_sec:.1f} s"
        )
        return replace(task.measurement(Status.TIMED_OUT, reason), wall_sec=took_sec)

    def _task(self, choice: Choice, node: str) -> SpeedTask:
        search, schedule, deadline = self.search, self.schedule, choice.deadline
        now, is_baseline = self.state.clock(), self.space.is_baseline(choice.config)
        if deadline is not None and not search.measured_on:  # every invocation gets one run done
            deadline = max(deadline, now + _OVERDUE_RUNS * schedule.fresh_run_sec())
        elif deadline is not None and now + schedule.run_sec(bool(choice.round)) > deadline:
            raise OutOfTime
        trial, timing = search.trial_of(choice.config), self.experiment.timing
        log_name = f"trial-{trial.number if trial else len(search.trials)}"
        if node and trial is None:  # a trial is numbered as it ends, and others may end first
            log_name = "baseline" if is_baseline else "trial"
        cutoffs: tuple[Cutoff, ...] = ()
        if choice.round:
            timing = replace(timing, duration_sec=schedule.confirming_duration_sec())
        elif choice.repeat and not is_baseline:
            timing = replace(timing, duration_sec=schedule.racing_duration_sec())
        elif trial is None and search.baseline and not is_baseline:
            cutoffs = cutoffs_for(self.experiment, search.trials, search.baseline, node)
        return SpeedTask(
            config=choice.config,
            seed=self.state.run.header.seed + choice.round,
            timing=timing,
            log_name=log_name,
            round=choice.round,
            node=node,
            deadline=deadline,
            expects_updates=expects_updates(self.state.run),
            repeat=choice.repeat,
            cutoffs=cutoffs,
        )

    def _seconds_taken(self, task: SpeedTask) -> float:
        return self.state.clock() - self._planned_at[task.node]

    def _label(self, task: SpeedTask) -> str:
        trial = self.search.trial_of(task.config)
        name = f"trial {trial.number if trial else len(self.search.trials)}"
        if self.space.is_baseline(task.config):
            name = "baseline"
        if task.round:
            return f"round {task.round}, {name}"
        return f"{name} again" if task.repeat else name
