"""Groups measurements into trials, and judges each against today's request."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from autotune.analysis.constraints import Constraint, constraints
from autotune.analysis.pace import paces
from autotune.analysis.statistics import MIN_ROUNDS, Speedup, mean_rate, speedups
from autotune.records import METRICS, PEAKS, RATE, Config, Measurement, Status
from autotune.space.space import Space

# With this many alike, and no success, the cause is hardly in the knobs.
SAME_FAILURES = 5

_Paced = tuple[Measurement, float]


@dataclass(frozen=True)
class Trial:
    number: int
    config: Config
    is_baseline: bool
    exclusion: str | None  # why it is no longer part of the space
    failure: Measurement | None
    explored: tuple[Measurement, ...]
    pace: float  # the log of the machine's, in the mean over those
    rounds: dict[int, Measurement]  # of confirmation, by their number
    looked: dict[str, float] = field(default_factory=dict)  # in exploration, at the usual pace
    runs: tuple[Measurement, ...] = ()  # those behind the metrics
    metrics: dict[str, float] = field(default_factory=dict)
    gpus: int = 0
    constraints: tuple[Constraint, ...] = ()
    speedup: Speedup | None = None

    @property
    def name(self) -> str:
        return "baseline" if self.is_baseline else f"trial {self.number}"

    @property
    def status(self) -> Status:
        if self.failure:
            return self.failure.status
        return Status.STOPPED_EARLY if self.why_stopped else Status.OK

    @property
    def why_stopped(self) -> str:
        stopped = (run for run in self.explored if run.status is Status.STOPPED_EARLY)
        return next((f"stopped early: {run.reason}" for run in stopped), "")

    @property
    def reason(self) -> str:
        """Why it is not feasible, or nothing."""
        if self.failure:
            return self.failure.reason or self.failure.status.value
        return self.exclusion or "; ".join(c.reason for c in self.constraints if c.excess > 0)

    @property
    def note(self) -> str:
        """Why it is not eligible, or nothing."""
        return self.reason or self.why_stopped

    @property
    def feasible(self) -> bool:
        return not self.reason

    @property
    def eligible(self) -> bool:
        """For the front and the picks."""
        return not self.note

    @property
    def confirmed(self) -> bool:
        return self.speedup is not None


def build_trials(space: Space, measurements: Sequence[Measurement]) -> list[Trial]:
    """Numbered in the order in which they were first measured."""
    keys = [space.key(measurement.config) for measurement in measurements]
    each_pace = paces(measurements, keys).tolist()
    by_config: dict[str, list[_Paced]] = {}
    for key, measurement, pace in zip(keys, measurements, each_pace, strict=True):
        by_config.setdefault(key, []).append((measurement, pace))
    trials = [
        _gather(space, number, key == space.baseline_key, own)
        for number, (key, own) in enumerate(by_config.items())
    ]
    baseline = baseline_of(trials)
    gains = _speedups(trials, baseline) if baseline else {}
    trials = [_with_metrics(space, trial, gains.get(trial.number)) for trial in trials]
    reference = trials[baseline.number].metrics if baseline else {}
    return [_judged(space, trial, reference) if trial.runs else trial for trial in trials]


def baseline_of(trials: Sequence[Trial]) -> Trial | None:
    return next((trial for trial in trials if trial.is_baseline), None)


def _judged(space: Space, trial: Trial, reference: dict[str, float]) -> Trial:
    if not reference:
        unjudged = Constraint("baseline", 1.0, "there is no baseline to compare it with")
        return replace(trial, constraints=(unjudged,))
    metrics = trial.metrics
    if not trial.exclusion:  # what is declared stands in for a ratio that nothing could measure
        declared = space.declared_ratios(trial.config)
        metrics = {name: declared[name] for name in declared.keys() - reference.keys()} | metrics
        if space.built_in:  # exact by construction, where actors running ahead blur a measurement
            exact = declared.keys() - space.request.derived.keys()
            baselines = space.declared_ratios(space.baseline)
            metrics = metrics | {name: declared[name] for name in exact}
            reference = reference | {name: baselines[name] for name in exact}
    return replace(trial, constraints=tuple(constraints(space.request, metrics, reference)))


def _gather(space: Space, number: int, is_baseline: bool, own: list[_Paced]) -> Trial:
    slots = {run.slot: (run, pace) for run, pace in own}.values()
    failures = [run for run, _ in slots if not run.ok]
    if is_baseline:  # it is tried again after a failure, since nothing compares without it
        latest = {run.node: run for run, _ in own}
        failures = [] if any(run.ok for run in latest.values()) else [own[-1][0]]
    config = space.baseline if is_baseline else space.in_todays_terms(own[0][0].config)
    explored = [(run, pace) for run, pace in slots if run.ok and not run.round]
    return Trial(
        number=number,
        config=config,
        is_baseline=is_baseline,
        exclusion=space.exclusion(config),
        failure=failures[0] if failures else None,
        explored=tuple(run for run, _ in explored),
        pace=fmean([pace for _, pace in explored] or [0]),
        rounds={run.round: run for run, _ in slots if run.ok and run.round},
    )


def _speedups(trials: Sequence[Trial], baseline: Trial) -> dict[int, Speedup]:
    log_ratios = {
        trial.number: [
            math.log(run.metrics[RATE] / baseline.rounds[round_].metrics[RATE])
            for round_, run in trial.rounds.items()
            if round_ in baseline.rounds
        ]
        for trial in trials
        if trial.rounds and not trial.is_baseline
    }
    gains = speedups(log_ratios)
    if len(baseline.rounds) >= MIN_ROUNDS:
        gains[baseline.number] = Speedup(1.0, 1.0, 1.0, len(baseline.rounds))
    return gains


def _with_metrics(space: Space, trial: Trial, speedup: Speedup | None) -> Trial:
    if trial.failure:
        return trial
    runs = tuple(trial.rounds.values())
    # The runs for which a finalist was chosen are partly luck, so confirmed figures leave them out.
    if speedup is None:
        runs = (*trial.explored, *runs)
    looked = metrics = _over(runs)
    if trial.explored:
        looked = _over(trial.explored) if trial.rounds else metrics
        looked = looked | {RATE: looked[RATE] / math.exp(trial.pace)}
    given = space.gpus(trial.config)
    gpus = len(runs[-1].cards if given is None else given)
    return replace(trial, looked=looked, runs=runs, metrics=metrics, gpus=gpus, speedup=speedup)


def _over(runs: Sequence[Measurement]) -> dict[str, float]:
    metrics = {}
    for name in METRICS:
        if values := [run.metrics[name] for run in runs if name in run.metrics]:
            metrics[name] = max(values) if name in PEAKS else fmean(values)
    metrics[RATE], interval = mean_rate([run.metrics[RATE] for run in runs])
    if interval:
        metrics[f"{RATE}_low"], metrics[f"{RATE}_high"] = interval
    return metrics


def trials_to_go(space: Space, trials: Sequence[Trial]) -> int:
    """How many more the budget allows and the space has."""
    in_grid = sum(not trial.exclusion and not trial.is_baseline for trial in trials)
    unexplored = space.grid.count - in_grid - (space.why_invalid(space.baseline) is None)
    budget = space.request.budget.trials
    return max(unexplored if budget is None else min(budget - len(trials), unexplored), 0)


def common_failure(trials: Sequence[Trial]) -> Trial | None:
    """The latest trial, if all but the baseline failed for one reason, its figures aside."""
    others = [trial for trial in trials if not trial.is_baseline and not trial.exclusion]
    kinds = {(trial.status, re.sub(r"0x\w+|\d[\d.,]*", "", trial.reason)) for trial in others}
    return others[-1] if len(kinds) == 1 and others[-1].failure else None
