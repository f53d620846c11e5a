"""Plans the check of the time to a target.

A finalist trains on past the target. If its return holds there, it is tested on new seeds.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from autotune.analysis.trials import Trial
from autotune.records.measurements import Measurement, TestSize
from autotune.runner.tasks import LearningTask, Task
from autotune.space.request import Verify
from autotune.tuning.check_plan import FURTHER_GAIN, LEAST_GAIN, CheckPlan
from autotune.tuning.comparison import Verdict
from autotune.tuning.goals import TimeToTarget
from autotune.tuning.race import ranked
from autotune.tuning.target_budget import TargetBudget

_LATE_SHARE = 0.05
_MOST_SEEDS = 15  # of the baseline, if the budget allows and verify.seeds is at its default


class TargetCheck(CheckPlan):
    @cached_property
    def times(self) -> TargetBudget:
        assert self.comparison.target is not None
        goal = TimeToTarget(self.comparison.target)
        return TargetBudget(self.run, goal, self.trials, len(self.state.nodes))

    def wanted(self, node: str) -> Iterator[LearningTask]:
        arms, running = self.comparison.arms, self.running
        if size := next((t.test_size for t in running if t.test_size), None) or self._open_size():
            yield from self._tests(node, size, running)
        elif running or self.times.is_trivial or self._has_tested():
            return
        elif finalist := self._finalist():
            arm = next((arm for arm in arms if arm.trial.config == finalist.config), None)
            if not self.times.runs_of(self.baseline):
                yield self.task(node, self.baseline, self.left_sec / 4, 0)
            elif arm is None or arm.long_run is None or arm.misses:
                limit_sec = (
                    self.times.long_run_sec(finalist) if self.has_budget else self._whole_sec()
                )
                if self.left_sec > min(self.times.likely_sec(finalist), limit_sec) + self.start_sec:
                    yield self.task(node, finalist, limit_sec, 0, passes_target=True)
            elif size := self._size(finalist):
                round_ = 1 + max((m.round for m in self.run.learning_runs), default=0)
                yield self._test(node, finalist, size, round_)

    def _whole_sec(self) -> float:
        """Without a budget, a finalist trains to the script's end, or well past the target."""
        return self.longest_sec if self.steps else 2 * self.times.baseline_sec

    def _open_size(self) -> TestSize | None:
        is_open = (a for a in self.comparison.arms if a.runs and a.verdict is Verdict.NOT_CHECKED)
        return next((arm.runs[-1].test_size for arm in is_open), None)

    def _has_tested(self) -> bool:
        """Each test is a chance of a false gain, so each version of the request gets one."""
        since = self.run.measurements[self.run.header.history[-1].first_measurement :]
        tested = (arm for arm in self.comparison.arms if arm.runs and not arm.failure)
        return any(run is arm.runs[-1] for arm in tested for run in since)

    def _finalist(self) -> Trial | None:
        """The soonest config that has not been ruled out. One that has held up is preferred."""
        arms, times, winner = self.comparison.arms, self.times, self.comparison.winner
        held = [
            arm.trial
            for arm in arms
            if arm.long_run and arm.verdict in (Verdict.NOT_CHECKED, Verdict.INCONCLUSIVE)
        ]
        if not self.experiment.request.seeks_target:
            held = [trial for trial in held if self._looks_sooner(trial)]
            return next(iter(held), None) or self.least_move(self.candidates())
        out = [arm.trial.config for arm in arms if arm.verdict in (Verdict.WORSE, Verdict.AS_GOOD)]
        pool = [t for t in ranked(self.trials) if not t.is_baseline and t.config not in out]
        bar_sec = times.likely_sec(winner.trial) / FURTHER_GAIN if winner else math.inf
        pool = [t for t in pool if self._looks_sooner(t) and times.likely_sec(t) < bar_sec]
        proven = next((t for t in pool if any(t.config == other.config for other in held)), None)
        if proven and pool[0] is not proven:
            is_close = times.likely_sec(proven) < FURTHER_GAIN * times.likely_sec(pool[0])
            if is_close or not self._size(pool[0], after_sec=times.long_run_sec(pool[0])):
                return proven
        return next(iter(pool), None) or (None if winner else self._cut_short())

    def _cut_short(self) -> Trial | None:
        """A config that looked sooner than the baseline, but was stopped behind a failed leader."""
        times, checked = self.times, [arm.trial.config for arm in self.comparison.arms]
        hopeful = [
            trial
            for trial in self.trials
            if trial.why_stopped and trial.feasible and trial.config not in checked
            if times.likely_sec(trial) < times.baseline_sec
        ]
        return min(hopeful, key=times.likely_sec, default=None)

    def _looks_sooner(self, trial: Trial) -> bool:
        """The baseline's one run may have been lucky, so a little later still counts."""
        is_sooner = self.times.likely_sec(trial) < LEAST_GAIN * self.times.baseline_sec
        return self.times.has_arrived(trial) and (is_sooner or not self.baseline.feasible)

    def _size(self, finalist: Trial, after_sec: float = 0.0) -> TestSize | None:
        looks = 1 + sum(
            bool(arm.runs) and arm.verdict is not Verdict.WORSE for arm in self.comparison.arms
        )
        seeds = self.experiment.request.verify.seeds
        if seeds == Verify().seeds and self.has_budget and self.experiment.request.seeks_target:
            seeds = _MOST_SEEDS
        spent_sec = self.state.spent_sec + after_sec
        return self.times.test_size(finalist, spent_sec, self.end, looks, seeds)

    def _tests(
        self, node: str, size: TestSize, running: list[LearningTask]
    ) -> Iterator[LearningTask]:
        """The two take turns, so that a change in the machine's speed touches both."""
        space = self.experiment.space
        stored = [m for m in self.run.learning_runs if m.test_size == size]
        begun: list[Measurement | Task] = [*stored, *running]
        config = next((m.config for m in begun if not space.is_baseline(m.config)), None)
        arm = next((arm for arm in self.comparison.arms if arm.trial.config == config), None)
        if arm is None or (
            arm.verdict is not Verdict.NOT_CHECKED and arm.runs[-1].test_size == size
        ):
            return
        first = min(m.round for m in begun)
        sides = (arm.trial, size.seeds), (self.baseline, size.baseline_seeds)
        turns = sorted(
            (n / count, side, n) for side, (_, count) in enumerate(sides) for n in range(count)
        )
        for _, side, number in turns:
            trial, round_ = sides[side][0], first + number
            if not any((m.config, m.round) == (trial.config, round_) for m in begun):
                yield self._test(node, trial, size, round_)

    def _test(self, node: str, trial: Trial, size: TestSize, round_: int) -> LearningTask:
        limit_sec = (
            size.limit_sec if trial.is_baseline else self.times.finalist_limit_sec(trial, size)
        )
        task = self.task(node, trial, limit_sec, round_)
        # A run that the budget cut short would count as a miss, so the last may end a little late.
        late_sec = self.left_sec + _LATE_SHARE * self.budget.total_sec
        limit_sec = round(max(min(limit_sec, self.longest_sec, late_sec), task.rule.limit_sec), 3)
        return replace(task, rule=replace(task.rule, limit_sec=limit_sec), test_size=size)
