"""Groups measurements into trials, and judges each against today's request."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from autotune.analysis.constraints import Constraint, constraints
from autotune.analysis.statistics import MIN_ROUNDS, Speedup, mean_rate, speedups
from autotune.records import METRICS, RATE, Config, Measurement, Status
from autotune.space.space import Space

_PEAKS = ("gpu_util_peak_pct", "gpu_memory_gib", "ram_gib")


@dataclass(frozen=True)
class Trial:
    number: int
    config: Config
    is_baseline: bool
    exclusion: str | None  # why it is no longer part of the space
    failure: Measurement | None
    explored: Measurement | None
    rounds: dict[int, Measurement]  # of confirmation, by their number
    runs: tuple[Measurement, ...] = ()  # those behind the metrics
    metrics: dict[str, float] = field(default_factory=dict)
    gpus: int = 0
    constraints: tuple[Constraint, ...] = ()
    speedup: Speedup | None = None

    @property
    def status(self) -> Status:
        return self.failure.status if self.failure else Status.OK

    @property
    def reason(self) -> str:
        """Why it is not feasible, or nothing."""
        if self.failure:
            return self.failure.reason or self.failure.status.value
        return self.exclusion or "; ".join(c.reason for c in self.constraints if c.excess > 0)

    @property
    def feasible(self) -> bool:
        return not self.reason

    @property
    def confirmed(self) -> bool:
        return self.speedup is not None


def build_trials(space: Space, measurements: Iterable[Measurement]) -> list[Trial]:
    """Numbered in the order in which they were first measured."""
    by_config: dict[str, list[Measurement]] = {}
    for measurement in measurements:
        by_config.setdefault(space.key(measurement.config), []).append(measurement)
    trials = [
        _gather(space, number, key == space.baseline_key, own)
        for number, (key, own) in enumerate(by_config.items())
    ]
    baseline = next((trial for trial in trials if trial.is_baseline), None)
    gains = _speedups(trials, baseline) if baseline else {}
    trials = [_with_metrics(space, trial, gains.get(trial.number)) for trial in trials]
    reference = trials[baseline.number].metrics if baseline else {}
    return [_judged(space, trial, reference) if trial.runs else trial for trial in trials]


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


def _gather(space: Space, number: int, is_baseline: bool, own: list[Measurement]) -> Trial:
    # A repeat takes the place of the measurement that it repeats.
    slots = {measurement.round: measurement for measurement in own}
    # The baseline is tried again after a failure, since nothing can be compared without it.
    judged = own[-1:] if is_baseline else slots.values()
    config = space.baseline if is_baseline else space.in_todays_terms(own[0].config)
    good = {round_: measurement for round_, measurement in slots.items() if measurement.ok}
    return Trial(
        number=number,
        config=config,
        is_baseline=is_baseline,
        exclusion=space.exclusion(config),
        failure=next((measurement for measurement in judged if not measurement.ok), None),
        explored=good.pop(0, None),
        rounds=good,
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
    # The run for which a finalist was chosen is partly luck, so confirmed figures leave it out.
    if speedup is None and trial.explored:
        runs = (trial.explored, *runs)
    metrics = {}
    for name in METRICS:
        if values := [run.metrics[name] for run in runs if name in run.metrics]:
            metrics[name] = max(values) if name in _PEAKS else fmean(values)
    metrics[RATE], interval = mean_rate([run.metrics[RATE] for run in runs])
    if interval:
        metrics[f"{RATE}_low"], metrics[f"{RATE}_high"] = interval
    given = space.gpus(trial.config)
    gpus = len(runs[-1].cards if given is None else given)
    return replace(trial, runs=runs, metrics=metrics, gpus=gpus, speedup=speedup)


def trials_to_go(space: Space, trials: Sequence[Trial]) -> int:
    """How many more the budget allows and the space has."""
    in_grid = sum(not trial.exclusion and not trial.is_baseline for trial in trials)
    unexplored = space.grid.count - in_grid - (space.why_invalid(space.baseline) is None)
    budget = space.request.budget.trials
    return max(unexplored if budget is None else min(budget - len(trials), unexplored), 0)
