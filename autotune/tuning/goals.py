"""What a search explores for: more env steps per second, or less time to a target return.

A goal gives the run that tries a config, and turns the stored runs into trials with scores.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

from autotune.analysis.trials import Trial, build_trials
from autotune.analysis.whole_run import run_steps
from autotune.records.measurements import (
    RATE,
    STEPS_TO_TARGET,
    TIME,
    LearningMeasurement,
    SpeedMeasurement,
    Stage,
    Status,
    StopRule,
    met_full_disk,
)
from autotune.records.text import duration, figure
from autotune.space.experiment import Experiment
from autotune.space.objectives import TIME_TO_TARGET
from autotune.store.run import Run
from autotune.tuning.baseline_change import current_learning_runs, current_trials
from autotune.tuning.curves import Returns, arrival, best_return, misfit, trained_sec

# The episodes in one smoothed return. A target is met by one point, so that must not be luck. A
# level is a mean of many points, which had better begin early.
_EPISODES_FOR_TARGET, _EPISODES_FOR_LEVEL = 20, 5
# A run that was stopped short of the target is scored by how far it got, within these bounds on its
# time to the target, as multiples of the time that it had.
_SHORT_FACTORS = 1.2, 4.0
# A config that needs more of the script's run than this ends short of the target on some seeds.
_SAFE_SHARE = 0.7
# A log of running means over more of the run than this does not show where the run ended.
_WIDEST_MEAN = 0.25
_SCRIPT_SLACK = 1.1  # a script that ends at verify.steps must get to save its model
_WHOLE_SHARE = 0.97  # a script rounds its length to whole cycles


@dataclass(frozen=True)
class Speed:
    def trials(self, run: Run) -> list[Trial]:
        return current_trials(run)


@dataclass(frozen=True)
class TimeToTarget:
    target: float

    def trials(self, run: Run) -> list[Trial]:
        """A trial's runs are the steady states of its learning runs, each with a time as well."""
        runs = [m for m in usable_runs(run) if m.stage is Stage.TUNE]
        key = run.experiment.space.key
        reached = {key(m.config) for m in runs if arrival(self.target, m.learning)}
        reached.add(run.experiment.space.baseline_key)
        steps = run_steps(run) or math.inf
        scored = [self._scored(m, n, key(m.config) in reached, steps) for n, m in enumerate(runs)]
        return build_trials(run.experiment, scored, objective=TIME_TO_TARGET)

    def likely_sec(self, run: LearningMeasurement) -> float:
        """The time to the target, or an estimate from the share of the way that the run came."""
        learning = run.learning
        if arrived := arrival(self.target, learning):
            return arrived[0]
        least, most = _SHORT_FACTORS
        start, best = learning.curve[0][2] if learning.curve else 0.0, best_return(learning)
        share = (
            0.0 if best is None or learning.has_finished else (best - start) / (self.target - start)
        )
        return max(trained_sec(learning), 0.001) * max(1 / max(share, 1 / most), least)

    def with_times(self, trial: Trial, runs: Sequence[LearningMeasurement]) -> Trial:
        """The trial with its medians over these runs, if most of them reached the target."""
        arrivals = [arrival(self.target, m.learning) or (math.inf, math.inf) for m in runs]
        metrics = {name: value for name, value in trial.metrics.items() if TIME not in name}
        if trial.runs and arrivals and median(sec for sec, _ in arrivals) < math.inf:
            seconds, steps = map(median, zip(*arrivals, strict=True))
            metrics |= {TIME: seconds, STEPS_TO_TARGET: steps}
        return replace(trial, metrics=metrics)

    def _scored(
        self, run: LearningMeasurement, index: int, has_reached: bool, whole_steps: float
    ) -> SpeedMeasurement:
        learning, status, reason = run.learning, run.status, run.reason
        overall = {RATE: max(learning.steps, 1) / max(learning.seconds, 0.001)}
        speed = run.speed or SpeedMeasurement({}, Stage.EXPLORE, 0, 0, status, metrics=overall)
        if run.ok and not has_reached:
            status, best = Status.STOPPED_EARLY, best_return(learning)
            reason = f"short of the target after {duration(trained_sec(learning))}"
            reason += "" if best is None else f", at {figure(best)} at best"
        _, steps = arrival(self.target, learning) or (0.0, 0)
        risk = max(steps / whole_steps / _SAFE_SHARE, 1) ** 2
        return replace(
            speed,
            config=run.config,
            seed=run.seed,
            status=status,
            reason=reason,
            metrics=speed.metrics | {TIME: risk * self.likely_sec(run)},
            repeat=index,
            wall_sec=run.wall_sec,
            started_at=run.started_at,
            log=run.log,
            node=run.node,
        )


Goal = Speed | TimeToTarget


def goal_of(run: Run) -> Goal:
    """An automatic target needs a whole run of the baseline. Without one, the goal is speed."""
    target = target_of(run)
    return (
        TimeToTarget(target)
        if run.experiment.request.seeks_target and target is not None
        else Speed()
    )


def target_of(run: Run) -> float | None:
    request = run.experiment.request
    if request.verify.target_return is not None or not request.seeks_target:
        return request.verify.target_return
    space, steps = run.experiment.space, run_steps(run)
    runs = (m for m in usable_runs(run) if m.is_imported or m.stage is Stage.TUNE)
    whole = [m.learning for m in runs if space.is_baseline(m.config) and is_whole(m, steps)]
    finals = [Returns.of(learning).final.mean for learning in whole if learning.curve]
    return float(f"{fmean(finals):.3g}") if finals else None


def is_whole(run: LearningMeasurement, steps: int | None) -> bool:
    """True if it trained to the script's end, or for all of the whole run's ``steps``."""
    learning = run.learning
    is_blurred = 2 * learning.lag_steps > _WIDEST_MEAN * learning.steps and not learning.evaluations
    if run.is_imported and is_blurred:
        return False
    trained = max([learning.steps, *(at for _, at, _ in learning.curve[-1:])])
    return run.ok and (learning.has_finished or trained >= _WHOLE_SHARE * (steps or math.inf))


def usable_runs(run: Run) -> list[LearningMeasurement]:
    """The learning runs that went by today's returns, and say something about their configs."""
    runs = _with_todays_returns(run)
    foreign = foreign_logs(run) if any(m.is_imported for m in runs) else {}
    return [m for m in runs if not (m.is_imported and m.log in foreign)]


def foreign_logs(run: Run) -> dict[str, tuple[float, float]]:
    """The user's logs that do not fit the command, each with its early return and the command's."""
    runs = [m for m in _with_todays_returns(run) if run.experiment.space.is_baseline(m.config)]
    here = [m.learning for m in runs if not m.is_imported]
    return {m.log: apart for m in runs if m.is_imported and (apart := misfit(m.learning, here))}


def _with_todays_returns(run: Run) -> list[LearningMeasurement]:
    rule = stop_rule(run.experiment, None, 0.0)
    return [
        m
        for m in current_learning_runs(run)
        if not (met_full_disk(m) or m.status is Status.PROBE_FAILED)
        if m.learning.goal.returns == rule.returns
        if m.is_imported or m.learning.goal.pattern == rule.pattern
    ]


def stop_rule(experiment: Experiment, target: float | None, limit_sec: float) -> StopRule:
    request, patterns = experiment.request, experiment.target.output_format
    is_for_target = target is not None or request.seeks_target
    episodes = _EPISODES_FOR_TARGET if is_for_target else _EPISODES_FOR_LEVEL
    steps = request.verify.steps
    return StopRule(
        target_return=target,
        limit_sec=round(min(limit_sec, request.verify.time or math.inf), 3),
        episodes=1 if patterns and patterns.returns_are_means else episodes,
        pattern=patterns.returns if patterns else None,
        returns=request.verify.returns or "training",
        limit_steps=round(steps * _SCRIPT_SLACK) if steps and request.command else steps,
    )
