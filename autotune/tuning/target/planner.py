"""Turns the schedule of a search for the time to a target into tasks, and announces its runs."""

from collections.abc import Iterator
from dataclasses import replace

from autotune.analysis.trials import baseline_works_on, expects_updates
from autotune.errors import AutotuneError, TrainerError
from autotune.records.measurements import (
    SMOOTHING,
    Ending,
    Goal,
    LearningMeasurement,
    Timing,
    met_full_disk,
)
from autotune.records.text import duration
from autotune.runner.backend import is_remote
from autotune.runner.executor import Planner, ProgressUpdate, RunState, baseline_error
from autotune.runner.tasks import LearningTask, NodeCheck, Task
from autotune.stats.threads import one_thread
from autotune.store.run import LOGS_FOLDER
from autotune.tuning.target import wording
from autotune.tuning.target.history import History
from autotune.tuning.target.pilot import can_go_on
from autotune.tuning.target.schedule import Planned, Purpose, Schedule
from autotune.tuning.verify.planner import SMOOTHED_EPISODES
from autotune.tuning.verify.unreadable import HOW_TO_REPORT, no_returns_error

# Each run has a seed of its own. Vector envs take consecutive ones, so they lie this far apart.
_SEED_STRIDE, _SEEDS = 10_007, 2**31
# No run trains beyond the first share of the budget, and one that hangs is ended at the second.
_LAST_SHARE, _DEADLINE_SHARE = 1.04, 1.07
_LEAST_LIMIT_SEC, _ENDING_SEC = 0.1, 1.0
# A config that hangs as it starts may take this share of the budget, or this many pilots' starts.
_STARTUP_SHARE, _STARTUP_FACTOR = 0.1, 5


def plan_target_search(state: RunState) -> Iterator["_TargetSearch"]:
    yield _TargetSearch(state)


class _TargetSearch(Planner[Task, LearningMeasurement]):
    def __init__(self, state: RunState) -> None:
        self._state, self._history = state, History(state.run)
        # The clock's reading at which the budget would have begun, had there been no break.
        self._origin = state.clock() - self._history.spent_sec - state.setup_sec
        self._planned: dict[str, Planned] = {}  # the latest run of each node
        self._last_round = self._history.last_round
        self._has_begun = False
        self._checked_nodes = {node for node in state.nodes if baseline_works_on(state.run, node)}

    def next_task(self, node: str) -> Task | None:
        state, history = self._state, self._history
        running = [self._planned[own] for own in state.running if own in self._planned]
        with one_thread():
            planned = Schedule(history, running, len(state.nodes)).next_run()
        spent_sec = state.clock() - self._origin
        most_sec = _LAST_SHARE * history.budget_sec - spent_sec - history.startup_sec
        if planned is None:
            return None
        limit_sec = max(min(planned.limit_sec, most_sec), _LEAST_LIMIT_SEC)
        deadline = self._origin + _DEADLINE_SHARE * history.budget_sec - history.closing_sec
        needed_sec = limit_sec + history.startup_sec
        if history.pilot and not self._has_begun:  # after a break it starts cold, as the pilot did
            needed_sec += 2 * (history.pilot.learning.startup_sec or 0.0)
        deadline = max(deadline, state.clock() + needed_sec + _ENDING_SEC)
        if is_remote(node) and node not in self._checked_nodes:
            self._checked_nodes.add(node)
            if planned.purpose is not Purpose.PILOT:  # no config is blamed for a broken node
                self._planned.pop(node, None)
                return NodeCheck(
                    config=history.space.baseline,
                    seed=0,
                    timing=history.experiment.timing,
                    log_name="node",
                    node=node,
                    expects_updates=expects_updates(state.run),
                    deadline=deadline,
                )
        self._planned[node] = planned
        self._last_round += 1
        return LearningTask(
            config=planned.config,
            seed=(state.run.header.seed + _SEED_STRIDE * self._last_round) % _SEEDS,
            timing=self._timing(),
            log_name=planned.purpose.name.lower().replace("_", "-"),
            round=self._last_round,
            node=node,
            deadline=deadline,
            goal=self._goal(replace(planned, limit_sec=limit_sec)),
            stage=planned.stage,
            spent_sec=round(spent_sec, 3),
            nodes=len(state.nodes),
            rule=planned.rule,
        )

    def progress(self, task: Task) -> ProgressUpdate:
        history, planned = self._history, self._planned.get(task.node)
        if not self._has_begun:
            self._has_begun = True
            self._state.listener.notice(wording.opening(history))
        label = wording.run_label(history, planned) if planned else f"the baseline on {task.node}"
        left_sec = self._origin + history.budget_sec - self._state.clock()
        return ProgressUpdate(label, max(left_sec, 0.0), is_upper_bound=True)

    def describe(self, task: Task, measurement: LearningMeasurement) -> str:
        self._history = History(self._state.run)
        return wording.run_line(self._history, self._planned[task.node], measurement)

    def review(self, task: Task, measurement: LearningMeasurement) -> None:
        history, learning, folder = self._history, measurement.learning, self._state.run.folder
        if met_full_disk(measurement):
            raise AutotuneError(
                f"A run met a full disk (see {folder / measurement.log}). Free some space, and run "
                "the search again to resume."
            )
        purpose = self._planned[task.node].purpose
        if purpose is Purpose.TUNE and self._state.on_best and _is_soonest(history, measurement):
            self._state.on_best(self._state, measurement.config)
            self._history = History(self._state.run)
        if purpose is not Purpose.PILOT:
            return
        if learning.ending is Ending.NO_RETURNS and learning.goal.returns == "evaluation":
            raise no_returns_error(history.experiment.target.counting, learning)
        if learning.ending is Ending.NO_RETURNS:
            raise TrainerError(
                f"The trainer reported no episode return in {duration(learning.seconds)} of "
                f"training. {HOW_TO_REPORT[history.experiment.target.counting]} If its episodes "
                f"take longer than that, give --time {wording.time_flag(10 * history.budget_sec)} "
                "or more."
            )
        if not any(measurement is pilot for pilot in history.pilots):
            if len(self._state.nodes) == 1 or sum(not m.ok for m in history.runs) > 1:
                raise baseline_error(measurement, folder)
            self._state.retire_for_baseline(measurement)
        elif can_go_on(history):
            self._state.listener.notice(wording.after_pilot(history))

    def ran_out_of_time(self) -> None:
        message = "The budget ran out during a run. Raise --time to go on."
        if not self._history.runs:
            message = (
                "The baseline took most of the budget, or all of it, to get to its first env step. "
                f"If it should not, see its log in {self._state.run.folder / LOGS_FOLDER}. "
                "Otherwise raise --time."
            )
        self._state.listener.notice(message)

    def _timing(self) -> Timing:
        history, timing = self._history, self._history.experiment.timing
        if history.pilot is None or history.experiment.request.measure.startup_timeout:
            return timing
        pilot_sec = max(history.pilot.learning.startup_sec or 0.0, 1.0)
        allowed_sec = max(_STARTUP_SHARE * history.budget_sec, _STARTUP_FACTOR * pilot_sec)
        return replace(timing, startup_timeout_sec=min(timing.startup_timeout_sec, allowed_sec))

    def _goal(self, planned: Planned) -> Goal:
        history, patterns = self._history, self._history.experiment.target.output_format
        limit_sec = round(planned.limit_sec, 3)
        # The first of two pilots may be too short for an episode to end.
        awaits_returns = planned.purpose is Purpose.PILOT and not (
            history.is_automatic and history.pilot is None
        )
        has_returns = any(run.learning.episodes for run in history.runs)
        return Goal(
            target_return=history.target,
            limit_sec=limit_sec,
            episodes=1 if patterns and patterns.returns_are_means else SMOOTHED_EPISODES,
            returns_within_sec=limit_sec if awaits_returns and not has_returns else None,
            pattern=patterns.returns if patterns else None,
            smoothing=SMOOTHING,
            returns=history.experiment.request.verify.returns,
            milestones=planned.milestones,
            past_target=planned.past_target,
            past_target_limit_sec=planned.past_target_limit_sec,
            speed_only=planned.purpose is Purpose.SPEED,
        )


def _is_soonest(history: History, run: LearningMeasurement) -> bool:
    seconds = history.time_of(run)
    return seconds is not None and seconds <= min(filter(None, map(history.time_of, history.runs)))
