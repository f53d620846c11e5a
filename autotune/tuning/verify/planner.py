"""Plans the learning runs: the baseline and the finalists, seed by seed, in a rotating order.

Which run comes next follows from the stored runs, so resuming needs no special case.
"""

import math
from collections import Counter
from collections.abc import Iterator

from autotune.analysis.trials import Trial, baseline_works_on, expects_updates
from autotune.records.measurements import SMOOTHING, Config, Ending, Goal, LearningMeasurement
from autotune.records.text import duration, figure, plural
from autotune.runner.backend import is_remote, is_slot
from autotune.runner.executor import Planner, ProgressUpdate, RunState, baseline_error
from autotune.runner.tasks import LearningTask, NodeCheck, Task
from autotune.store.run import Run
from autotune.tuning.search.analysis import search_result
from autotune.tuning.search.findings.progress import unfinished
from autotune.tuning.verify.analysis import with_verification
from autotune.tuning.verify.finalists import MAX_FURTHER_FINALISTS
from autotune.tuning.verify.scaling import without_known_rate
from autotune.tuning.verify.unreadable import no_returns_error
from autotune.tuning.verify.verdicts import (
    PILOT_SHARE,
    Arm,
    Verdict,
    Verification,
    gives_no_verdict,
)
from autotune.tuning.verify.wording import finalist_list, learning_line, scaling_notices

SMOOTHED_EPISODES = 20
# Seeds lie this far from the search's and from each other, as vector envs take consecutive ones.
_SEED_STRIDE = 1_000
_SEEDS = 2**31
# A finalist is stopped at this many times the slowest baseline run. It has lost to all by then.
_PATIENCE = 2.0
# If no episode has ever been seen to end, one must do so within this share of verify.time.
_SILENCE_SHARE = 0.1


def plan_verification(state: RunState) -> Iterator["_Verify"]:
    checked = _verification(state.run)
    if checked and checked.arms:
        yield _Verify(state, checked)
    elif left := next(unfinished(state.run.experiment, search_result(state.run).trials), None):
        state.listener.notice(f"Nothing to verify yet: the search is not finished. {left.message}")
    else:
        state.listener.notice("Nothing to verify: the search recommends no change.")


def _verification(run: Run) -> Verification | None:
    return with_verification(search_result(run), run.learning_runs, uses_outdated=False)[1]


class _Verify(Planner[Task, LearningMeasurement]):
    def __init__(self, state: RunState, checked: Verification) -> None:
        self._state, self._experiment, self._checked = state, state.run.experiment, checked
        self._announced: set[str] = set()  # the labels of trials
        self._postponed: list[Config] = []  # a run gave no verdict, and waits for the next verify
        self._labels: dict[str, str] = {}  # of the running tasks, by node
        # A crash on a node that cannot run the trainer at all must not become a verdict.
        self._checked_nodes = {node for node in state.nodes if baseline_works_on(state.run, node)}

    def next_task(self, node: str) -> Task | None:
        run, checked = self._state.run, self._checked
        if (planned := self._next_run(node)) is None:
            return None
        trial, round_, limit_sec = planned
        timing = self._experiment.timing
        if is_remote(node) and node not in self._checked_nodes:
            self._checked_nodes.add(node)
            self._labels[node] = f"the baseline on {node}"
            return NodeCheck(
                config=checked.baseline.trial.config,
                seed=0,
                timing=timing,
                log_name="node",
                node=node,
                expects_updates=expects_updates(run),
            )
        label = f"seed {round_} of {checked.seeds}, {trial.name}"
        self._labels[node] = label if round_ else "pilot, baseline"
        fresh_seed = (run.header.seed + _SEED_STRIDE * (round_ + 1)) % _SEEDS
        scaled = f"-lr-{trial.rate_factor:g}x" if trial.rate_factor else ""
        return LearningTask(
            config=trial.config,
            seed=next((m.seed for m in checked.runs if m.round == round_), fresh_seed),
            timing=timing,
            log_name=f"verify-trial-{trial.number}{scaled}",
            round=round_,
            node=node,
            goal=self._goal(trial, limit_sec),
        )

    def progress(self, task: Task) -> ProgressUpdate:
        self._announce()
        return ProgressUpdate(self._labels[task.node], self._longest_sec(), is_upper_bound=True)

    def describe(self, task: Task, measurement: LearningMeasurement) -> str:
        return learning_line(self._labels[task.node], measurement)

    def review(self, task: Task, measurement: LearningMeasurement) -> None:
        run, learning = self._state.run, measurement.learning
        checked = self._checked = _verification(run) or self._checked
        if learning.ending is Ending.NO_RETURNS:
            raise no_returns_error(self._experiment.target.counting, learning)
        # A baseline that fails after showing some learning still counts, as a miss.
        still_counts = measurement in (checked.pilot, *checked.baseline.runs.values())
        if self._experiment.space.is_baseline(task.config) and not (measurement.ok or still_counts):
            raise baseline_error(measurement, run.folder)
        if gives_no_verdict(measurement):
            self._postponed.append(task.config)
        if checked.target is not None and not task.round:
            self._state.listener.notice(f"The target is a return of {figure(checked.target)}.")

    def _announce(self) -> None:
        checked, notice = self._checked, self._state.listener.notice
        is_first = not self._announced
        new = [arm.trial for arm in checked.arms if arm.trial.label not in self._announced]
        self._announced.update(trial.label for trial in new)
        if not is_first:
            if new:
                notice(
                    f"Every finalist so far learned worse, so the check goes on to "
                    f"{finalist_list(new)}. This takes at most "
                    f"{duration(self._longest_sec())} more."
                )
                self._announce_rates(new)
            return
        notice(
            f"Checking the learning of {finalist_list(new)} "
            f"against the baseline, on {plural(checked.seeds, 'seed')}. This takes at most "
            f"{duration(self._longest_sec())}, and once more the time of any run that has to be "
            "repeated. Runs stop at the target, so it usually takes far less. If every finalist "
            f"learns worse, up to {MAX_FURTHER_FINALISTS} more are checked, two at a time."
        )
        self._announce_rates(new)
        if not self._experiment.passes_seed:
            notice("The runs' own seeds may not reach the trainer: see {seed} in the space file.")

    def _announce_rates(self, finalists: list[Trial]) -> None:
        unscalable = without_known_rate(self._experiment, self._checked.baseline.trial, finalists)
        for notice in scaling_notices(finalists, unscalable):
            self._state.listener.notice(notice)

    def _longest_sec(self) -> float:
        checked, arms = self._checked, self._open_arms()
        starts = [m.wall_sec - m.measured_sec for m in self._state.run.speed_runs if m.ok]
        startup_sec = max(starts, default=0.0)
        runs = sum(checked.seeds - len(arm.runs) for arm in arms)
        pilot_sec = PILOT_SHARE * checked.limit_sec + startup_sec if checked.target is None else 0
        # Slots do not lower the bound, since a run may need all of them.
        seeds_per_node = math.ceil(checked.seeds / max(sum(map(is_remote, self._state.nodes)), 1))
        return pilot_sec + min(runs, seeds_per_node * len(arms)) * (checked.limit_sec + startup_sec)

    def _next_run(self, node: str) -> tuple[Trial, int, float] | None:
        """The trial, the number of its seed (0 for the pilot), and the time that it may take.

        A seed stays on one node, so that a slow node slows the baseline and the finalists alike.
        Slots are all alike, so several may work on one seed.
        """
        checked = self._checked
        here = [run for run in checked.runs if run.node == node]
        arms, repeat = self._open_arms(), _to_repeat(here)
        running = [t for t in self._state.running.values() if isinstance(t, LearningTask)]
        if checked.target is None and checked.pilot in (None, repeat):
            return None if running else (checked.baseline.trial, 0, PILOT_SHARE * checked.limit_sec)
        if checked.is_futile:
            return None
        patience_sec = min(_PATIENCE * checked.baseline.slowest_sec, checked.limit_sec)
        taken = set() if is_slot(node) else {task.round for task in running}
        free = [round_ for round_ in range(1, checked.seeds + 1) if round_ not in taken]
        own = here[-1].round if here and node else None
        for round_ in sorted(free, key=lambda round_: round_ != own):
            shift = (round_ - 1) % len(checked.all_arms)
            for arm in checked.all_arms[shift:] + checked.all_arms[:shift]:
                if any((t.config, t.round) == (arm.trial.config, round_) for t in running):
                    continue
                is_due = round_ not in arm.runs and any(arm is other for other in arms)
                if is_due or (repeat and arm.runs.get(round_) is repeat):
                    limit_sec = checked.limit_sec if arm.trial.is_baseline else patience_sec
                    return arm.trial, round_, limit_sec
        return None

    def _goal(self, trial: Trial, limit_sec: float) -> Goal:
        patterns = self._experiment.target.output_format
        return Goal(
            target_return=self._checked.target,
            limit_sec=limit_sec,
            episodes=1 if patterns and patterns.returns_are_means else SMOOTHED_EPISODES,
            returns_within_sec=self._returns_within_sec(trial, limit_sec),
            pattern=patterns.returns if patterns else None,
            smoothing=SMOOTHING,
            returns=self._experiment.request.verify.returns,
        )

    def _returns_within_sec(self, trial: Trial, limit_sec: float) -> float | None:
        run, returns = self._state.run, self._experiment.request.verify.returns
        learnings = (m.learning for m in run.learning_runs)
        if any(learning.episodes and learning.goal.returns == returns for learning in learnings):
            return None
        if returns == "evaluation":  # they may be far apart, and further in a finalist
            return limit_sec if trial.is_baseline else None
        if any(m.mean_return is not None for m in run.speed_runs):
            return None
        return _SILENCE_SHARE * self._checked.limit_sec

    def _open_arms(self) -> list[Arm]:
        """The arms whose further runs can change a verdict."""
        undecided = [arm for arm in self._checked.arms if arm.verdict is Verdict.NOT_CHECKED]
        runnable = [arm for arm in undecided if arm.trial.config not in self._postponed]
        return [self._checked.baseline, *runnable] if runnable else []


def _to_repeat(runs: list[LearningMeasurement]) -> LearningMeasurement | None:
    """The last run if it was disturbed, unless a repeat has been disturbed too."""
    disturbed = Counter((str(m.config), m.round) for m in runs if m.disturbance)
    last = runs[-1] if runs else None
    return last if last and last.disturbance and max(disturbed.values()) == 1 else None
