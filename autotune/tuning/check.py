"""Plans the runs of the comparison: which finalist is trained, on how many seeds, and how far."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from autotune.analysis.trials import Trial, baseline_of, baseline_works_on, expects_updates
from autotune.analysis.whole_run import learning_step_sec, run_steps, step_sec
from autotune.errors import AutotuneError
from autotune.records.measurements import (
    Config,
    Ending,
    LearningMeasurement,
    Measurement,
    Stage,
    StopRule,
    TestSize,
    met_full_disk,
)
from autotune.records.text import settings
from autotune.runner.backend import is_remote
from autotune.runner.executor import Planner, ProgressUpdate, RunState, baseline_error
from autotune.runner.tasks import LearningTask, NodeCheck, Task
from autotune.store.run import Run
from autotune.tuning.answer import learning_line
from autotune.tuning.budget import CHECK_SHARE, Budget, sees_returns
from autotune.tuning.comparison import Arm, Comparison, Verdict, compare
from autotune.tuning.goals import TimeToTarget, goal_of, is_whole, stop_rule
from autotune.tuning.learning_findings import no_returns_error
from autotune.tuning.moves import Moves, with_same_computation
from autotune.tuning.race import ranked
from autotune.tuning.target_budget import TargetBudget

# Vector envs take consecutive seeds, so those of two runs lie this far apart.
_SEED_STRIDE, _SEEDS = 10_007, 2**31
_MOST_FINALISTS = 4
_USUAL_SEEDS = 3  # a finalist that passes gets no more
_VERIFY_RUN_SEC = 300.0  # the longest run of `autotune verify`, unless verify.time is written
# A change of the learning is worth its risk from this gain over the safe answer, and another after
# one that has passed from the second.
_LEAST_GAIN, _FURTHER_GAIN = 1.1, 1.25
# Of the configs with this share of the best gain, on a log scale, the nearest is taken.
_MOST_OF_GAIN = 0.85
# After a finalist has failed, the next is at most this share as far from the baseline.
_STEP_BACK = 0.7
# A finalist trains for this many times the baseline's env steps: with more envs its returns show
# later, and it may lag a little.
_FINALIST_STEPS = 1.4
_SECOND_FINALIST = 0.7  # the share of the first finalist's time that is kept for another
_LONGER = 1.8  # a run is made again if it can now be this many times as long
# Where the user's logs give the baseline's returns, its own run only times it, in this share.
_TIMING_SHARE = 0.12
# A trainer that has shown no return must end an episode within this many steps of each env.
_SILENT_STEPS = 2_000
_LEAST_PAYING_SEC = 120.0  # a default search goes on for this long, whatever the saving


def learning_task(
    run: Run,
    node: str,
    config: Config,
    rule: StopRule,
    running: int = 0,
    round_: int = 0,
    awaits_returns: bool = False,
) -> LearningTask:
    """A run of a test shares the seed of its round. Any other has a seed of its own."""
    number = 2 * round_ if round_ else 2 * (len(run.learning_runs) + running) + 1
    if awaits_returns and not any(m.learning.episodes for m in run.learning_runs):
        rule = replace(rule, returns_within_sec=rule.returns_within_sec or rule.limit_sec)
    return LearningTask(
        config=config,
        seed=(run.header.seed + _SEED_STRIDE * number) % _SEEDS,
        timing=run.experiment.timing,
        log_name=f"{'test' if round_ else 'tuning'}{'-baseline' * run.experiment.space.is_baseline(config)}",
        round=round_,
        node=node,
        rule=rule,
    )


def raise_if_unusable(run: Run, measurement: LearningMeasurement, is_asked: bool = True) -> None:
    """``is_asked`` is false where a search has an answer without its learning check."""
    if met_full_disk(measurement):
        raise AutotuneError(
            f"A run met a full disk (see {run.folder / measurement.log}). Free some space, and run "
            "the same command again to resume."
        )
    if is_asked and run.experiment.space.is_baseline(measurement.config):
        if measurement.learning.ending is Ending.NO_RETURNS:
            raise no_returns_error(run.experiment.target.counting, measurement.learning)
        if not (measurement.ok or measurement.learning.curve):
            raise baseline_error(measurement, run.folder)


class LearningCheck(Planner[Task, LearningMeasurement]):
    shares_machine = True

    def __init__(self, state: RunState, has_budget: bool = True) -> None:
        self._state, self._has_budget = state, has_budget
        self._started: list[LearningTask] = []  # a run that proves useless is not made twice
        self._checked_nodes = {node for node in state.nodes if baseline_works_on(state.run, node)}
        self._announced: list[Config] = [state.run.experiment.space.baseline]
        self._plan: _Plan | None = None

    def next_task(self, node: str) -> Task | None:
        state, run = self._state, self._state.run
        trials = goal_of(run).trials(run)
        comparison = compare(run, trials)
        kind = _ForReturn if comparison.target is None else _ForTarget
        plan = self._plan = kind(state, trials, comparison, self._has_budget)
        for task in plan.wanted(node) if plan.can_begin else ():
            was_started = any(_is_same_run(task, t) for t in self._started if t not in state.lost)
            if was_started:
                continue
            if is_remote(node) and node not in self._checked_nodes:
                self._checked_nodes.add(node)  # no config is blamed for a broken node
                facts = {"timing": run.experiment.timing, "expects_updates": expects_updates(run)}
                baseline = run.experiment.space.baseline
                return NodeCheck(config=baseline, seed=0, log_name="node", node=node, **facts)  # type: ignore[arg-type]
            # Only a run that hangs as it starts gets this far.
            late_sec = max(plan.end, state.spent_sec + task.rule.limit_sec) + 2 * plan.start_sec + 5
            task = replace(task, deadline=state.deadline(late_sec))
            self._started.append(task)
            return task
        return None

    def progress(self, task: Task) -> ProgressUpdate:
        assert self._plan
        if task.config not in self._announced:
            self._announced.append(task.config)
            changes = settings(self._state.run.experiment.space.changed_settings(task.config))
            self._state.listener.notice(f"Checking the learning of {changes}")
        left_sec = self._plan.end - self._state.spent_sec
        return ProgressUpdate(self._label(task), left_sec if self._has_budget else None)

    def describe(self, task: Task, measurement: LearningMeasurement) -> str:
        return learning_line(self._label(task), measurement, {})

    def review(self, task: Task, measurement: LearningMeasurement) -> None:
        request = self._state.run.experiment.request
        is_stated = request.verify.target_return is not None or request.verify.returns is not None
        raise_if_unusable(self._state.run, measurement, is_stated or not self._has_budget)

    def _label(self, task: Task) -> str:
        is_baseline = self._state.run.experiment.space.is_baseline(task.config)
        return f"the {'baseline' if is_baseline else 'finalist'}'s learning, seed {task.seed}"


def _is_same_run(task: LearningTask, other: LearningTask) -> bool:
    return (task.config, task.round, task.rule.passes_target) == (
        *(other.config, other.round, other.rule.passes_target),
    )


class _Plan:
    """What is wanted at one moment."""

    def __init__(
        self, state: RunState, trials: Sequence[Trial], comparison: Comparison, has_budget: bool
    ) -> None:
        self.state, self.run, self.experiment = state, state.run, state.run.experiment
        self.trials, self.comparison, self.has_budget = trials, comparison, has_budget
        baseline = baseline_of(trials)
        self.can_begin = bool(baseline and baseline.runs and any(m.ok for m in self.run.speed_runs))
        if not (baseline and self.can_begin):
            return
        self.baseline, self.steps = baseline, run_steps(self.run)
        self.moves, self.budget = Moves(self.experiment, baseline, self.steps), Budget(self.run)
        self.end = self.budget.check_end if has_budget else state.spent_sec + 10**6
        self.longest_sec = self.experiment.request.verify.time or (
            math.inf if has_budget else _VERIFY_RUN_SEC
        )
        latest = [m for m in self.run.speed_runs if m.ok][-5:]
        self.start_sec = min(
            m.wall_sec - (m.counts.seconds if m.counts else m.measured_sec) for m in latest
        )

    @property
    def left_sec(self) -> float:
        return self.end - self.state.spent_sec

    def wanted(self, node: str) -> Iterator[LearningTask]:
        """The runs that could start now, the most urgent first."""
        raise NotImplementedError

    def gain(self, trial: Trial) -> float:
        return self.trials[trial.number].rate / self.baseline.rate

    def candidates(self) -> list[Trial]:
        """The speed trials that are worth a check, given how the finalists so far have fared."""
        arms, moves = self.comparison.arms, self.moves
        safe = with_same_computation(self.experiment, self.trials)
        least = _LEAST_GAIN * max(self.gain(t) for t in (self.baseline, *safe) if t.runs)
        if winner := self.comparison.winner:
            least = _FURTHER_GAIN * self.gain(winner.trial)
        taken = {trial.number for trial in (*(arm.trial for arm in arms), *safe)}
        failed = (self.trials[arm.trial.number] for arm in arms if arm is not winner)
        # A finalist that changed one word or made one step says nothing about the other configs.
        most = min((_STEP_BACK * d for d in map(moves.distance, failed) if d > 1), default=math.inf)
        return [
            trial
            for trial in self.trials
            if trial.feasible and trial.runs and not trial.is_stale and trial.number not in taken
            if self.gain(trial) >= least or not (self.baseline.feasible or winner)
            if moves.distance(trial) <= most and len(arms) < _MOST_FINALISTS
        ]

    def least_move(self, candidates: Sequence[Trial]) -> Trial | None:
        """The nearest of those with most of the gain, with its learning rates scaled."""
        if not candidates:
            return None
        best = max(map(self.gain, candidates))
        good = (t for t in candidates if self.gain(t) >= min(best**_MOST_OF_GAIN, best))
        trial = min(good, key=lambda t: (self.moves.distance(t), -t.rate))
        return replace(trial, config=self.moves.compensated(trial))

    def task(
        self, node: str, trial: Trial, limit_sec: float, round_: int, **rule: object
    ) -> LearningTask:
        limit_sec = max(min(limit_sec, self.longest_sec, self.left_sec - self.start_sec), 0.1)
        stop = replace(stop_rule(self.experiment, self.comparison.target, limit_sec), **rule)  # type: ignore[arg-type]
        running = len(self.state.running)
        return learning_task(self.run, node, trial.config, stop, running, round_, trial.is_baseline)


class _ForReturn(_Plan):
    """The baseline trains as far as the time allows, and finalists are held against that curve."""

    def wanted(self, node: str) -> Iterator[LearningTask]:
        comparison = self.comparison
        self.timed = [m for m in comparison.runs if self._is_of_baseline(m) and not m.is_imported]
        self.has_logs = any(m.is_imported for m in comparison.baseline_runs)
        self.at_once = max(len(self.state.nodes) // 2, 1)
        if self._baseline_is_useless():
            return
        for finalist, arm in self._finalists():
            self._keep_payback(finalist)
            if runs := list(self._runs(node, finalist, arm)):
                yield from runs
                return

    def _is_of_baseline(self, run: LearningMeasurement) -> bool:
        is_whole_check = run.learning.goal.target_return is None
        return is_whole_check and self.experiment.space.is_baseline(run.config)

    def _baseline_is_useless(self) -> bool:
        """True if its last run failed or showed no return, and the budget has not been changed."""
        since = self.run.measurements[self.run.header.history[-1].first_measurement :]
        runs = [m for m in since if isinstance(m, LearningMeasurement) and self._is_of_baseline(m)]
        last = next((m for m in reversed(runs) if not m.is_imported), None)
        is_silent = last and (
            last.learning.ending is Ending.NO_RETURNS or not (last.ok or last.learning.curve)
        )
        return bool(is_silent) and self.has_budget

    def _finalists(self) -> Iterator[tuple[Trial, Arm | None]]:
        """The latest finalist, while further runs can change its verdict, and then a new one."""
        arms, candidates = self.comparison.arms, self.candidates()
        is_new = [
            t
            for t in self.state.running.values()
            if not self.experiment.space.is_baseline(t.config)
        ]
        allowed = [
            t
            for t in candidates
            if self.moves.is_near(self.moves.of(t)) or self._can_train_whole(t)
        ]
        allowed = allowed or ([] if self.baseline.feasible else candidates)
        for arm in arms[-1:] if arms else []:
            if arm.verdict is not Verdict.WORSE:
                self._has_successor = bool(allowed)
                yield arm.trial, arm
            is_blind = arm.levels is None or not (arm.levels.has_learned or arm.levels.is_whole)
            if is_new or arm.awaits_speed or (is_blind and not arm.failure):
                return
        if finalist := self.least_move(allowed):
            self._has_successor = len(allowed) > 1
            yield finalist, None

    def _keep_payback(self, finalist: Trial) -> None:
        """A default search ends before it has taken more time than one run with its answer saves."""
        if self.has_budget and not self.budget.is_written and self.steps and self.budget.end:
            saved_sec = self._whole_sec(self.baseline) - self._whole_sec(finalist)
            began_sec = (1 - CHECK_SHARE) * self.budget.end
            explored = (m.spent_sec for m in self.run.budgeted_runs if m.stage is Stage.EXPLORE)
            least_sec = min(max(explored, default=0.0), began_sec) + CHECK_SHARE * _LEAST_PAYING_SEC
            self.end = min(self.budget.end, max(saved_sec, least_sec, _LEAST_PAYING_SEC))

    def _step_sec(self, trial: Trial) -> float:
        key = self.experiment.space.key
        trained = [
            m for m in self.comparison.runs if m.speed and key(m.config) == key(trial.config)
        ]
        runs = self.trials[trial.number].runs
        return fmean(list(map(learning_step_sec, trained)) or list(map(step_sec, runs)))

    def _whole_sec(self, trial: Trial) -> float:
        return self.steps * self._step_sec(trial) + self.start_sec if self.steps else math.inf

    def _can_train_whole(self, trial: Trial) -> bool:
        """On two seeds, with time left for a nearer finalist."""
        whole_runs = sum(is_whole(m, self.steps) for m in self.comparison.baseline_runs)
        missing = 0 if self.has_logs else max(2 - whole_runs, 0)
        longest_sec = self._whole_sec(self.baseline if missing else trial)
        needed_sec = missing * self._whole_sec(self.baseline) + 3.5 * self._whole_sec(trial)
        return longest_sec < self.longest_sec and needed_sec < self.left_sec * self.at_once

    def _runs(self, node: str, finalist: Trial, arm: Arm | None) -> Iterator[LearningTask]:
        references, is_parallel = self.comparison.baseline_runs, len(self.state.nodes) > 1
        first_round = 1 + max((m.round for m in self.comparison.runs), default=0)
        baseline_sec = self._baseline_sec(finalist)
        reached_sec = max((m.learning.seconds for m in self.timed), default=0.0)
        is_complete = any(is_whole(m, self.steps) for m in references)
        steps: float = min((m.learning.steps for m in references), default=0)
        running = [t for t in self.state.running.values() if isinstance(t, LearningTask)]
        if not self.timed or (not is_complete and baseline_sec >= _LONGER * reached_sec):
            if baseline_sec < self.start_sec:
                return
            first_round = min((task.round for task in running), default=first_round)
            yield self._first_baseline(node, baseline_sec, first_round)
            if is_parallel and sees_returns(self.run):
                steps = steps if self.has_logs else baseline_sec / self._step_sec(self.baseline)
                yield from self._finalist_run(node, finalist, steps, first_round)
            return
        rounds = [m.round for m in references if not m.is_imported] or [first_round]
        done = (
            [
                m
                for m in arm.runs
                if m.learning.has_finished
                or _LONGER * m.learning.steps > min(steps, self._affordable_steps(finalist))
            ]
            if arm
            else []
        )
        if not done and not any(task.config == finalist.config for task in running):
            yield from self._finalist_run(node, finalist, steps, max(rounds[0], 1))
            return
        if self.comparison.ignores_seed or (running and not is_parallel):
            return
        is_open = arm is None or (arm.verdict is not Verdict.AS_GOOD and not self._has_successor)
        most = self.experiment.request.verify.seeds
        most = most if is_open or not self.has_budget else min(most, _USUAL_SEEDS)
        begun = {m.round for m in done} | {t.round for t in running if t.config == finalist.config}
        known = {m.round for m in self.timed} | {
            t.round for t in running if t.config != finalist.config
        }
        lacking = sorted(begun - known)[: max(most - len(known), 0)]
        pair_sec = steps * self._step_sec(self.baseline) * (not self.has_logs) + self.start_sec
        if lacking and not self.has_logs and pair_sec < self.left_sec:
            yield self._later_baseline(node, steps, lacking[0])
        elif len(begun) < most:
            round_ = min(set(rounds) - begun - {0} or {max(first_round, *begun, *known) + 1})
            pair_sec *= round_ not in known and not is_parallel
            if pair_sec + self._finalist_steps(steps) * self._step_sec(finalist) < self.left_sec:
                yield from self._finalist_run(node, finalist, steps, round_)

    def _baseline_sec(self, finalist: Trial) -> float:
        """As long as leaves the finalists their time. One long run says more than several short."""
        if self.has_logs:
            return min(
                _TIMING_SHARE * self.left_sec,
                0.1 * self._whole_sec(self.baseline),
                self.longest_sec,
            )
        finalists = _SECOND_FINALIST * self._has_successor + (len(self.state.nodes) == 1)
        share = 1 + _FINALIST_STEPS * finalists * self._step_sec(finalist) / self._step_sec(
            self.baseline
        )
        return min((self.left_sec - 3 * self.start_sec) / share, self.longest_sec)

    def _first_baseline(self, node: str, limit_sec: float, round_: int) -> LearningTask:
        silent_sec = None
        if not sees_returns(self.run):
            silent_steps = _SILENT_STEPS * self.moves.env_count(self.baseline.config)
            silent_sec = min(silent_steps * self._step_sec(self.baseline), limit_sec / 3)
        return self.task(node, self.baseline, limit_sec, round_, returns_within_sec=silent_sec)

    def _later_baseline(self, node: str, steps: float, round_: int) -> LearningTask:
        is_complete = any(m.learning.has_finished for m in self.comparison.baseline_runs)
        limit = {} if is_complete else {"limit_steps": round(steps)}
        return self.task(node, self.baseline, math.inf, round_, **limit)

    def _finalist_steps(self, baseline_steps: float) -> float:
        return min(_FINALIST_STEPS * baseline_steps, self.steps or math.inf)

    def _affordable_steps(self, finalist: Trial) -> float:
        return min(self.left_sec - self.start_sec, self.longest_sec) / self._step_sec(finalist)

    def _finalist_run(
        self, node: str, finalist: Trial, baseline_steps: float, round_: int
    ) -> Iterator[LearningTask]:
        """It goes on to the script's end if that takes at most twice as long, and there is time."""
        steps, affordable = self._finalist_steps(baseline_steps), self._affordable_steps(finalist)
        # After a finalist has failed, the next must not pass on less evidence.
        seen = [arm.levels.steps for arm in self.comparison.arms if arm.levels]
        if affordable < _STEP_BACK * max(seen, default=0) or affordable <= 0:
            return
        is_complete = any(m.learning.has_finished for m in self.comparison.baseline_runs)
        goes_on = is_complete or (self.steps and self.steps <= min(2 * steps, 0.9 * affordable))
        if self.steps and self.steps > affordable and self._has_successor and not seen:
            steps, goes_on = min(steps, affordable / (1 + _SECOND_FINALIST * self.has_logs)), False
        limit = {} if goes_on else {"limit_steps": math.ceil(steps)}
        yield self.task(node, finalist, math.inf, round_, **limit)


class _ForTarget(_Plan):
    """A finalist trains on past the target, and if it holds there, is tested on new seeds."""

    def wanted(self, node: str) -> Iterator[LearningTask]:
        assert self.comparison.target is not None
        goal, nodes = TimeToTarget(self.comparison.target), len(self.state.nodes)
        self.times = TargetBudget(self.run, goal, self.trials, nodes)
        arms = self.comparison.arms
        running = [t for t in self.state.running.values() if isinstance(t, LearningTask)]
        if size := next((t.test_size for t in running if t.test_size), None) or self._open_size():
            yield from self._tests(node, size, running)
        elif running or self.times.is_trivial or self._has_tested():
            return
        elif finalist := self._finalist():
            arm = next((arm for arm in arms if arm.trial.config == finalist.config), None)
            if not self.times.runs_of(self.baseline):
                yield self.task(node, self.baseline, self.left_sec / 4, 0)
            elif arm is None or arm.long_run is None:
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
        return math.inf if self.steps else 2 * self.times.baseline_sec

    def _open_size(self) -> TestSize | None:
        is_open = (a for a in self.comparison.arms if a.runs and a.verdict is Verdict.NOT_CHECKED)
        return next((arm.runs[-1].test_size for arm in is_open), None)

    def _has_tested(self) -> bool:
        """Each test is a chance of a false gain, so there is one for each version of the request."""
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
        bar_sec = times.likely_sec(winner.trial) / _FURTHER_GAIN if winner else math.inf
        pool = [t for t in pool if self._looks_sooner(t) and times.likely_sec(t) < bar_sec]
        proven = next((t for t in pool if any(t.config == other.config for other in held)), None)
        if proven and pool[0] is not proven:
            is_close = times.likely_sec(proven) < _FURTHER_GAIN * times.likely_sec(pool[0])
            if is_close or not self._size(pool[0], after_sec=times.long_run_sec(pool[0])):
                return proven
        return next(iter(pool), None)

    def _looks_sooner(self, trial: Trial) -> bool:
        """The baseline's one run may have been lucky, so a little later still counts."""
        is_sooner = self.times.likely_sec(trial) < _LEAST_GAIN * self.times.baseline_sec
        return self.times.has_arrived(trial) and (is_sooner or not self.baseline.feasible)

    def _size(self, finalist: Trial, after_sec: float = 0.0) -> TestSize | None:
        looks = 1 + sum(
            bool(arm.runs) and arm.verdict is not Verdict.WORSE for arm in self.comparison.arms
        )
        return self.times.test_size(finalist, self.state.spent_sec + after_sec, self.end, looks)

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
        return replace(self.task(node, trial, limit_sec, round_), test_size=size)
