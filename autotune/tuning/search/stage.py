"""What the stages of a search share: making the task for a config, and retrying the baseline."""

from abc import abstractmethod
from dataclasses import replace
from datetime import UTC, datetime

from autotune.analysis.answer import speed_line
from autotune.analysis.trials import Trial, baseline_of, expects_updates
from autotune.records.measurements import Config, SpeedMeasurement, Status
from autotune.runner.backend import OutOfTime
from autotune.runner.executor import Planner, ProgressUpdate, RunState, baseline_error
from autotune.runner.tasks import Cutoff, SpeedTask
from autotune.space.experiment import Experiment
from autotune.space.space import Space
from autotune.store.run import Run
from autotune.tuning.search.baseline_change import (
    BaselineCheck,
    BaselineWatch,
    current_trials,
    is_check,
    stale_trials,
)
from autotune.tuning.search.early_stops import cutoffs_for
from autotune.tuning.search.picks import finalists
from autotune.tuning.search.provisional import Provisional
from autotune.tuning.search.time_budget import Schedule
from autotune.tuning.search.wording import score_words

# A baseline that has worked before may fail this often in a row before its node is given up.
_BASELINE_ATTEMPTS = 3
# A run that the time budget cuts off is stored as timed out if it had this many times as long as
# others need. Otherwise the next invocation would propose it again, and lose its time too.
_OVERDUE_RUNS = 3
# After a break this long, the machine may have changed.
_LONG_BREAK_SEC = 600


class SearchState:
    """The trials so far, and what the stages of one invocation pass on to each other."""

    def __init__(self, state: RunState) -> None:
        run = state.run
        self.state, self.schedule = state, Schedule(state)
        self._trials: list[Trial] = []
        self._trials_are_of: Run | None = None
        self.earlier_trials = len(self.trials)
        self.was_edited = run.header.history[-1].first_measurement == len(run.measurements)
        # Configs that failed through no fault of their own. Each gets one try in this invocation.
        self.retries = [t.config for t in self.trials if t.deserves_retry and not t.is_baseline]
        self.watch = BaselineWatch(run)
        self.measured_on: set[str] = set()  # nodes
        self.provisional = Provisional(state)
        self.failed_baselines: dict[str, list[SpeedTask]] = {}  # in a row, by node

    @property
    def space(self) -> Space:
        return self.state.run.experiment.space

    @property
    def trials(self) -> list[Trial]:
        if (run := self.state.run) is not self._trials_are_of:
            self._trials, self._trials_are_of = current_trials(run), run
        return self._trials

    @property
    def baseline(self) -> Trial | None:
        return baseline_of(self.trials)

    @property
    def finalists(self) -> list[Trial]:
        return finalists(self.trials, new_from=self.earlier_trials)

    @property
    def running(self) -> list[SpeedTask]:
        return [task for task in self.state.running.values() if isinstance(task, SpeedTask)]

    def runs_on(self, node: str) -> list[SpeedMeasurement]:
        return [run for run in self.state.run.speed_runs if run.node == node]

    def follows_a_break(self, node: str) -> bool:
        """True before the node's first run after an edit of the request, or after a long pause."""
        last = next(reversed(self.runs_on(node)), None)
        if last is None or node in self.measured_on:
            return False
        now = datetime.now(UTC)
        began = datetime.fromisoformat(last.started_at) if last.started_at else now
        break_sec = now.timestamp() - began.timestamp() - last.wall_sec
        return self.was_edited or break_sec >= _LONG_BREAK_SEC

    def trial_of(self, config: Config) -> Trial | None:
        key = self.space.key(config)
        return next((trial for trial in self.trials if self.space.key(trial.config) == key), None)

    def next_repeat(self, config: Config) -> int:
        key = self.space.key
        runs: list[SpeedMeasurement | SpeedTask] = [*self.state.run.speed_runs, *self.running]
        return max((run.repeat + 1 for run in runs if key(run.config) == key(config)), default=0)


class SearchStage(Planner[SpeedTask, SpeedMeasurement]):
    def __init__(self, search: SearchState) -> None:
        self.search, self.state, self.schedule = search, search.state, search.schedule
        self._planned_at: dict[str, float] = {}  # by node; a trial's time includes proposing it

    @property
    def experiment(self) -> Experiment:
        return self.state.run.experiment

    @property
    def space(self) -> Space:
        return self.search.space

    @abstractmethod
    def choose(self, node: str) -> SpeedTask | None: ...

    def next_task(self, node: str) -> SpeedTask | None:
        self._planned_at[node] = self.state.clock()
        if failed := self.search.failed_baselines.get(node):
            last = failed[-1]
            return self.task(node, last.config, self.schedule.deadline, last.round, last.repeat)
        if self.search.watch.needs_another_run(node, self.state.run):
            return self.baseline_check(node)
        task = self.choose(node)
        if task and not self.space.is_baseline(task.config) and self._should_check_first(node):
            return self.baseline_check(node)
        return task

    def baseline_check(self, node: str) -> SpeedTask:
        baseline, deadline = self.space.baseline, self.schedule.deadline
        task = self.task(node, baseline, deadline, repeat=self.search.next_repeat(baseline))
        return BaselineCheck(**vars(task))

    def _should_check_first(self, node: str) -> bool:
        """A search that goes straight on after an interruption waits for the baseline's turn."""
        search = self.search
        if not search.watch.is_unchecked(node):
            return False
        was_checking = is_check(search.runs_on(node)[-1])
        return bool(search.retries) or was_checking or search.follows_a_break(node)

    def progress(self, task: SpeedTask) -> ProgressUpdate:
        trials, baseline, left_sec = self.search.trials, self.search.baseline, None
        if baseline:
            left_sec = self.schedule.seconds_left(baseline, trials, confirming=bool(task.round))
        if not task.round:
            self.search.provisional.tell_if_due(trials, self.schedule.exploring_run_sec())
        best = max((t for t in trials if t.eligible), key=lambda trial: trial.score, default=None)
        best_so_far = score_words(best) if best else ""
        return ProgressUpdate(self._label(task), left_sec, best_so_far=best_so_far)

    def review(self, task: SpeedTask, measurement: SpeedMeasurement) -> None:
        search, run = self.search, self.state.run
        if not isinstance(task, BaselineCheck):  # which must not be all that an invocation does
            search.measured_on.add(task.node)
        elif not search.watch.needs_another_run(task.node, run) and stale_trials(search.trials):
            self.state.listener.notice(
                "The baseline's speed has changed since the stored runs, so the stored trials are "
                "measured again."
            )
        search.retries = [config for config in search.retries if config != task.config]
        if not self.space.is_baseline(task.config):
            if not (task.round or task.repeat):
                self.schedule.explored_sec.append(self._seconds_taken(task))
        elif measurement.ok:
            search.failed_baselines.pop(task.node, None)
            if not (task.round or task.repeat):
                self._warn_of_unmeasured_limits()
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
        shown = self.space.changed_settings(task.config) or task.config  # the baseline in full
        is_first_run = not (task.round or task.repeat)
        return speed_line(self._label(task), measurement, shown if is_first_run else {}, note)

    def cut_off(self, task: SpeedTask) -> SpeedMeasurement:
        took_sec, usual_sec = self._seconds_taken(task), self.schedule.cold_run_sec()
        is_overdue = took_sec >= _OVERDUE_RUNS * usual_sec
        if not is_overdue or task.repeat or self.space.is_baseline(task.config):
            raise OutOfTime
        reason = (
            f"not done after {took_sec:.0f} s, when budget.time ran out; "
            f"other runs took {usual_sec:.1f} s"
        )
        return replace(task.measurement(Status.TIMED_OUT, reason), wall_sec=took_sec)

    def task(
        self, node: str, config: Config, deadline: float | None, round_: int = 0, repeat: int = 0
    ) -> SpeedTask:
        """Raises OutOfTime if the run would not end by the deadline."""
        search, schedule = self.search, self.schedule
        now, is_baseline = self.state.clock(), self.space.is_baseline(config)
        if deadline is not None and not search.measured_on:  # every invocation gets one run done
            deadline = max(deadline, now + _OVERDUE_RUNS * schedule.cold_run_sec())
        elif deadline is not None:
            run_sec = schedule.confirming_run_sec() if round_ else schedule.exploring_run_sec()
            if now + run_sec > deadline:
                raise OutOfTime
        trial, timings = search.trial_of(config), schedule.timings
        log_name = f"trial-{trial.number if trial else len(search.trials)}"
        if node and trial is None:  # a trial is numbered as it ends, and others may end first
            log_name = "baseline" if is_baseline else "trial"
        cutoffs: tuple[Cutoff, ...] = ()
        timing = timings.exploring
        if round_:
            timing = timings.confirming
        elif is_baseline and not repeat:  # it shows whether short runs will do
            timing = self.experiment.timing
        elif repeat and not is_baseline:
            timing = timings.racing
        elif (trial is None or trial.is_stale) and search.baseline and not is_baseline:
            cutoffs = cutoffs_for(self.experiment, search.trials, search.baseline, node)
        return SpeedTask(
            config=config,
            seed=self.state.run.header.seed + round_,
            timing=timing,
            log_name=log_name,
            round=round_,
            node=node,
            deadline=deadline,
            expects_updates=expects_updates(self.state.run),
            repeat=repeat,
            cutoffs=cutoffs,
            starts_cold=bool(round_) and timings.confirms_cold,
        )

    def _warn_of_unmeasured_limits(self) -> None:
        baseline = self.search.baseline
        for metric in sorted(baseline.unmeasured_limits if baseline else ()):
            self.state.listener.notice(
                f"{metric} has a limit, but was not measured in the baseline. No trial in which it "
                "is not measured can be recommended."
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
