"""What the learning runs show: the target, and each config's time to it against the baseline's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import median

from autotune.analysis.trials import Trial
from autotune.records.measurements import (
    SMOOTHING,
    Ending,
    Goal,
    LearningMeasurement,
    LearningResult,
    Status,
    met_full_disk,
)
from autotune.space.experiment import Experiment
from autotune.stats.time_ratio import UNKNOWN_RATIO, Time, TimeRatio, time_ratio

# A finalist that surely takes no more than this many times as long is as good.
AS_GOOD_RATIO = 1.25
# The pilot gets this share of verify.time, which leaves slower seeds room to reach its target.
PILOT_SHARE = 0.5
# The target lies this share of the way from the pilot's first smoothed return to its best, since
# the best is partly luck.
TARGET_SHARE = 0.8
# The pilot must gain this many standard errors. In some hundred windows of pure noise, the best
# lies about 4 above the first.
_LEAST_GAIN_ERRORS = 5
_EARLY_MEANS = 3


class Verdict(StrEnum):
    NOT_CHECKED = "not_checked"
    AS_GOOD = "as_good"
    WORSE = "worse"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Arm:
    """One config's runs for the current target, by the number of their seed."""

    trial: Trial
    runs: dict[int, LearningMeasurement]
    has_missed: bool  # in any run, for any target
    verdict: Verdict = Verdict.NOT_CHECKED
    ratio: TimeRatio = UNKNOWN_RATIO

    @property
    def learnings(self) -> list[LearningResult]:
        return [run.learning for run in self.runs.values()]

    @property
    def reached(self) -> set[int]:
        return {seed for seed, run in self.runs.items() if run.learning.ending is Ending.REACHED}

    @property
    def missed(self) -> set[int]:
        return self.runs.keys() - self.reached

    @property
    def failure(self) -> LearningMeasurement | None:
        return next((run for run in self.runs.values() if not run.ok), None)

    @property
    def slowest_sec(self) -> float:
        """The longest time to the target. Infinite if a seed missed or the config cannot run."""
        if not self.trial.feasible:
            return math.inf
        return max((_time(run, is_final=True)[1] for run in self.learnings), default=math.inf)

    def median_of(self, name: str) -> float | None:
        """The median ``seconds`` or ``steps`` to the target. None unless most seeds reached it."""
        values = [
            getattr(run, name) if run.ending is Ending.REACHED else math.inf
            for run in self.learnings
        ]
        return float(median(values)) if values and median(values) < math.inf else None


@dataclass(frozen=True)
class Verification:
    seeds: int
    limit_sec: float
    target: float | None  # None until the pilot has found one
    pilot: LearningMeasurement | None
    baseline: Arm
    arms: list[Arm]  # the finalists
    runs: Sequence[LearningMeasurement]  # all that were stored, for any target
    is_stale: bool = False  # all of them were made before the baseline's speed changed

    @property
    def all_arms(self) -> list[Arm]:
        return [self.baseline, *self.arms]

    @property
    def goal(self) -> Goal | None:
        """That of a run which counts. The others may have gone by other returns."""
        runs = [*self.baseline.runs.values(), *filter(None, [self.pilot])]
        return runs[0].learning.goal if runs else None

    @property
    def target_is_trivial(self) -> bool:
        """Whether the baseline met it with its first episodes, with nothing to learn."""
        reached = [run for run in self.baseline.learnings if run.ending is Ending.REACHED]
        return 2 * sum(len(run.curve) == 1 for run in reached) > self.seeds

    @property
    def baseline_fails(self) -> bool:
        no_target = self.pilot is not None and self.target is None
        return no_target or 2 * len(self.baseline.missed) > self.seeds

    @property
    def is_futile(self) -> bool:
        """Whether no further run could show anything."""
        if self.target is None:
            return self.pilot is not None
        all_fail = all(2 * len(arm.missed) > self.seeds for arm in self.all_arms)
        return all_fail or self.target_is_trivial

    @property
    def has_begun(self) -> bool:
        return bool(self.pilot or self.baseline.runs)

    @property
    def is_done(self) -> bool:
        return all(arm.verdict is not Verdict.NOT_CHECKED for arm in self.arms)

    @property
    def rules_out_all(self) -> bool:
        """Whether every finalist has been checked and looks worse, while another might not."""
        is_settled = bool(self.arms) and self.is_done and not self.is_futile
        return is_settled and all(map(self.looks_worse, self.arms))

    def looks_worse(self, arm: Arm) -> bool:
        """True if it is worse, or looks worse on too little evidence for a verdict."""
        if arm.verdict in (Verdict.WORSE, Verdict.AS_GOOD) or not self.baseline.trial.feasible:
            return arm.verdict is Verdict.WORSE
        low, high = arm.ratio.estimate
        if arm.verdict is Verdict.NOT_CHECKED:
            return arm.has_missed or low > 1
        return low > 1 or (high >= 1 and len(arm.reached) < len(self.baseline.reached))

    def arm(self, trial: Trial) -> Arm | None:
        return next((arm for arm in self.arms if arm.trial.label == trial.label), None)


def compare_learning(
    experiment: Experiment,
    baseline: Trial,
    finalists: Sequence[Trial],
    runs: Sequence[LearningMeasurement],
    current: Sequence[LearningMeasurement],
) -> Verification:
    """Times come only from the ``current`` runs. A finalist's failure in any run counts."""
    space, settings = experiment.space, experiment.request.verify
    patterns = experiment.target.output_format
    limit_sec = settings.time or 300.0
    pattern = patterns.returns if patterns else None
    by_config: dict[str, list[LearningMeasurement]] = {}
    for run in runs:
        goal = run.learning.goal
        is_readable = (goal.pattern, goal.returns) == (pattern, settings.returns)
        has_returns = is_readable and run.learning.ending is not Ending.NO_RETURNS
        if has_returns if run.ok else not gives_no_verdict(run):
            by_config.setdefault(space.key(run.config), []).append(run)
    current_ids = set(map(id, current))

    def current_runs(trial: Trial) -> list[LearningMeasurement]:
        return [
            run
            for run in by_config.get(space.key(trial.config), ())
            if id(run) in current_ids and run.learning.goal.returns == settings.returns
        ]

    target, pilot = settings.target_return, None
    if target is None:
        pilot = _pilot(current_runs(baseline), PILOT_SHARE * limit_sec)
        target = derived_target(pilot.learning) if pilot else None

    def arm(trial: Trial, needed_sec: float) -> Arm:
        """A repeat replaces the earlier run. A run that had too little time is left to redo."""
        own = {
            run.round: run
            for run in current_runs(trial)
            if run.learning.goal.target_return == target
            if 1 <= run.round <= settings.seeds
            if run.learning.ending is not Ending.TIME_UP
            or run.learning.goal.limit_sec >= needed_sec
            if not trial.is_baseline or run.ok or run.learning.episodes
        }
        stored = () if trial.is_baseline else by_config.get(space.key(trial.config), ())
        own |= {run.round: run for run in stored if not run.ok}  # whatever the target was
        has_missed = any(run.learning.ending is not Ending.REACHED for run in stored)
        return Arm(trial, dict(sorted(own.items())), has_missed)

    reference = arm(baseline, limit_sec)
    needed_sec = min(AS_GOOD_RATIO * reference.slowest_sec, limit_sec)
    arms = [arm(trial, needed_sec) for trial in finalists]
    unjudged = Verification(settings.seeds, limit_sec, target, pilot, reference, arms, runs)
    return replace(unjudged, arms=[_judged(arm, unjudged) for arm in arms])


def gives_no_verdict(run: LearningMeasurement) -> bool:
    """True for a run that failed through no fault of its config."""
    return met_full_disk(run) or run.status is Status.PROBE_FAILED


def has_biased_returns(experiment: Experiment, run: LearningMeasurement) -> bool:
    """True for a run by an older rule, which favoured short episodes or read RLlib's evaluation."""
    goal, patterns = run.learning.goal, experiment.target.output_format
    may_matter = goal.episodes > 1 or bool(patterns and patterns.evaluation_key)
    return goal.smoothing < SMOOTHING and may_matter


def return_range(pilot: LearningResult) -> tuple[float, float]:
    """The pilot's first and best smoothed returns. Early printed means cover too few episodes."""
    is_printed = pilot.goal.episodes == 1 and pilot.goal.returns == "training"
    skipped = min(_EARLY_MEANS, len(pilot.curve) // 4) if is_printed else 0
    returns = [smoothed for *_, smoothed in pilot.curve[skipped:]]
    return returns[0], max(returns)


def derived_target(pilot: LearningResult) -> float | None:
    """None if the pilot's return did not rise beyond its noise."""
    if not pilot.curve:
        return None
    start, best = return_range(pilot)
    gain = best - start
    if gain <= _LEAST_GAIN_ERRORS * pilot.noise:
        return None
    return round(start + TARGET_SHARE * gain, 2 - math.floor(math.log10(gain)))


def fastest_to_target(checked: Verification) -> Trial | None:
    """The soonest finalist among those that are as good, or else among the inconclusive ones."""
    baseline = checked.baseline.trial
    if not checked.is_done or checked.is_futile:
        return None
    bar = 1.0 if baseline.feasible else math.inf
    for verdict in (Verdict.AS_GOOD, Verdict.INCONCLUSIVE):
        sooner = [a for a in checked.arms if a.verdict is verdict and a.ratio.estimate[1] < bar]
        if sooner:
            return min(sooner, key=lambda arm: arm.ratio.estimate[1]).trial
    return baseline if baseline.feasible and not checked.baseline_fails else None


def _pilot(runs: Sequence[LearningMeasurement], limit_sec: float) -> LearningMeasurement | None:
    """The latest valid pilot. One that found a target stays valid if verify.time is raised."""
    pilots = [
        run
        for run in runs
        if run.round == 0 and run.learning.goal.limit_sec <= limit_sec
        if derived_target(run.learning) is not None
        or (run.ok and run.learning.goal.limit_sec == limit_sec)
    ]
    return pilots[-1] if pilots else None


def _judged(arm: Arm, checked: Verification) -> Arm:
    baseline, seeds = checked.baseline, checked.seeds
    ratio = UNKNOWN_RATIO
    if arm.runs and baseline.runs:
        # A finalist that ended short of the target never gets there. A baseline is given the
        # benefit of the doubt, so that no gain rests on its bad luck.
        own = [_time(run, run.ending is not Ending.TIME_UP) for run in arm.learnings]
        ratio = time_ratio(own, [_time(run, is_final=False) for run in baseline.learnings])
    if arm.failure or 2 * len(arm.missed & baseline.reached) > seeds:
        verdict = Verdict.WORSE
    elif checked.is_futile:
        verdict = Verdict.INCONCLUSIVE
    elif len(arm.runs) < seeds or len(baseline.runs) < seeds:
        verdict = Verdict.NOT_CHECKED
    elif ratio.interval[1] <= AS_GOOD_RATIO:
        verdict = Verdict.AS_GOOD
    else:
        # It is no fault to be slower than a baseline that breaks a limit.
        is_slower = ratio.interval[0] > 1 and baseline.trial.feasible
        verdict = Verdict.WORSE if is_slower else Verdict.INCONCLUSIVE
    return replace(arm, verdict=verdict, ratio=ratio)


def _time(run: LearningResult, is_final: bool) -> Time:
    if run.ending is Ending.REACHED:
        return run.seconds, run.seconds
    return math.inf if is_final else run.seconds, math.inf
