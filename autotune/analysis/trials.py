"""Groups speed measurements into trials, one for each config, and applies the guard and limits."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median

from autotune.records.measurements import (
    GPU_METRICS,
    METRICS,
    PEAKS,
    RATE,
    TRAINING_RATIOS,
    Config,
    Machine,
    SpeedMeasurement,
    Stage,
    Status,
    met_full_disk,
)
from autotune.space.experiment import Experiment
from autotune.space.objectives import SPEED, Objective
from autotune.space.request import Bounds, Request
from autotune.stats.drift import log_drift
from autotune.stats.intervals import MIN_ROUNDS, Speedup, geometric_mean, speedups
from autotune.store.run import Run

# A ratio is measured over a finite span, so a config exactly on a bound reads a little off it.
GUARD_TOLERANCE = 0.02
# The excess of a bound on a metric that was not measured, and so cannot be shown to hold.
_UNKNOWN_EXCESS = 1.0
# A long run needs more GPU memory than a short trial, as its allocator's blocks fragment.
MOST_GPU_MEMORY_SHARE = 0.9


@dataclass(frozen=True)
class Constraint:
    """``excess`` is above 0 if it is broken. It is relative, so all constraints share one scale."""

    name: str
    excess: float
    reason: str
    unmeasured: str = ""  # the metric, if it counts as broken only because that is unknown


def constraints(
    request: Request, metrics: Mapping[str, float], baseline: Mapping[str, float]
) -> Iterator[Constraint]:
    for ratio, bounds in request.guard.items():
        for side, sign, bound in _sides(bounds):
            if not baseline.get(ratio) or bound <= 0:
                continue
            name, rule = f"guard.{ratio}.{side}", f"and its {side} is {bound:g}"
            if ratio not in metrics:
                reason = f"guard: {ratio} was not measured, {rule}"
                yield Constraint(name, _UNKNOWN_EXCESS, reason, ratio)
                continue
            multiple = metrics[ratio] / baseline[ratio]
            excess = sign * math.log(max(multiple, 1e-6) / bound) - GUARD_TOLERANCE
            reason = f"guard: {ratio} is {multiple:.3g} times the baseline's, {rule}"
            yield Constraint(name, excess, reason)
    for metric, bounds in request.limits.items():
        for side, sign, bound in _sides(bounds):
            name, rule = f"limits.{metric}.{side}", f"and its {side} is {bound:g}"
            if (value := metrics.get(metric)) is None:
                reason = f"limit: {metric} was not measured, {rule}"
                yield Constraint(name, _UNKNOWN_EXCESS, reason, metric)
                continue
            excess = sign * (value - bound) / (max(abs(value), abs(bound)) or 1.0)
            yield Constraint(name, excess, f"limit: {metric} is {value:,.4g}, {rule}")


def gpu_memory_share(machine: Machine, runs: Iterable[SpeedMeasurement]) -> float | None:
    """The most that the runs took of the free memory of any one GPU."""
    gpus = (gpu for gpu in machine.gpus if gpu.memory_gib)
    free = {gpu.uuid: (gpu.memory_gib or 0) - (gpu.memory_before_gib or 0) for gpu in gpus}
    uses = (use for run in runs for use in run.gpus if free.get(use.uuid, 0) > 0)
    return max((use.memory_gib / free[use.uuid] for use in uses if use.memory_gib), default=None)


def gpu_headroom(
    request: Request, share: float | None, baseline_share: float | None
) -> Iterator[Constraint]:
    """The user's own limit replaces it. So does a baseline that takes more, or reserves it all."""
    if share is None or "gpu_memory_gib" in request.limits:
        return
    if share > MOST_GPU_MEMORY_SHARE >= (baseline_share or 0):
        reason = (
            f"limit: it takes {share:.0%} of a GPU's free memory, which leaves a long run too "
            "little headroom. A limit on gpu_memory_gib replaces this one"
        )
        yield Constraint("gpu_headroom", 1 - MOST_GPU_MEMORY_SHARE / share, reason)


def _sides(bounds: Bounds) -> Iterator[tuple[str, int, float]]:
    if bounds.min is not None:
        yield "min", -1, bounds.min
    if bounds.max is not None:
        yield "max", 1, bounds.max


@dataclass(frozen=True)
class Trial:
    """With a ``rate_factor``, it is a copy of trial ``number`` that only the learning check ran."""

    number: int
    config: Config
    is_baseline: bool
    exclusion: str | None  # why it is no longer part of the space
    objective: Objective
    failure: SpeedMeasurement | None
    explored: tuple[SpeedMeasurement, ...]  # its successful runs in exploration
    drift: float  # the log of the machine's relative speed, averaged over those runs
    rounds: dict[int, SpeedMeasurement]  # its runs in confirmation, by round
    runs: tuple[SpeedMeasurement, ...] = ()  # the runs from which the metrics are taken
    metrics: dict[str, float] = field(default_factory=dict)  # as they are reported
    explored_metrics: dict[str, float] = field(default_factory=dict)  # corrected for drift
    gpus: int = 0
    # Updates and samples per env step: as measured, or as declared where that says more.
    ratios: dict[str, float] = field(default_factory=dict)
    stale_runs: tuple[SpeedMeasurement, ...] = ()  # from before the baseline's speed changed
    is_stale: bool = False  # it has not been run since then
    deserves_retry: bool = False  # its failure was not the config's fault
    constraints: tuple[Constraint, ...] = ()
    speedup: Speedup | None = None
    rate_factor: float | None = (
        None  # by which the learning check has scaled the baseline's learning rate
    )

    @property
    def rate(self) -> float:
        return self.metrics[RATE]

    @property
    def cycle_steps(self) -> float | None:
        """The env steps from one round of updates to the next, if they were seen."""
        seen = [run.cycle_steps for run in self.runs if run.cycle_steps]
        return median(seen) if seen else None

    @property
    def score(self) -> float:
        return self.objective.score(self.metrics)

    @property
    def explored_score(self) -> float:
        """It decides only what is measured next. No figure that is reported is corrected."""
        return self.objective.score(self.explored_metrics)

    @property
    def label(self) -> str:
        """Tells a trial from its scaled copies, as in "3" and "3 (2x lr)"."""
        return f"{self.number} ({self.rate_factor:g}x lr)" if self.rate_factor else str(self.number)

    @property
    def name(self) -> str:
        return "baseline" if self.is_baseline else f"trial {self.label}"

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
        """Why it is not feasible. The text is empty if it is."""
        if self.failure:
            return self.failure.reason or self.failure.status.value
        return self.exclusion or "; ".join(c.reason for c in self.constraints if c.excess > 0)

    @property
    def note(self) -> str:
        """Why it is not eligible. The text is empty if it is."""
        if self.is_stale and not self.reason:
            return "measured before the baseline's speed changed"
        return self.reason or self.why_stopped

    @property
    def feasible(self) -> bool:
        return not self.reason

    @property
    def eligible(self) -> bool:
        """True if it may be on the front or be a pick."""
        return not self.note

    @property
    def confirmed(self) -> bool:
        return self.speedup is not None

    @property
    def unmeasured_limits(self) -> set[str]:
        """The metrics that have a limit, but no value in this trial."""
        return {c.unmeasured for c in self.constraints if c.name.startswith("limits")} - {""}

    def with_gpu_zeros(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """A trial that has no GPU uses none of one. Any other metric that is absent is unknown."""
        return {**dict.fromkeys(() if self.gpus else GPU_METRICS, 0.0), **metrics}


def build_trials(
    experiment: Experiment,
    runs: Sequence[SpeedMeasurement],
    fresh_from: int = 0,
    objective: Objective = SPEED,
) -> list[Trial]:
    """Trials are numbered in the order in which they were first measured.

    The runs before the index ``fresh_from`` count only for a trial that has no later one.
    """
    keys = [experiment.space.key(run.config) for run in runs]
    drifts = _drifts(objective, runs[fresh_from:], keys[fresh_from:])
    stale: dict[str, list[tuple[SpeedMeasurement, float]]] = {key: [] for key in keys}
    fresh: dict[str, list[tuple[SpeedMeasurement, float]]] = {key: [] for key in keys}
    for key, run in zip(keys, runs[:fresh_from], strict=False):
        stale[key].append((run, 0.0))
    for key, run, drift in zip(keys[fresh_from:], runs[fresh_from:], drifts, strict=True):
        fresh[key].append((run, drift))
    trials = []
    for number, key in enumerate(fresh):
        trial = _gather(experiment, objective, number, fresh[key] or stale[key])
        earlier = tuple(run for run, _ in stale[key] if run.ok)
        trials.append(replace(trial, stale_runs=earlier, is_stale=not fresh[key]))
    baseline = baseline_of(trials)
    gains = _speedups(trials, baseline) if baseline else {}
    trials = [_with_metrics(experiment, t, gains.get(t.number), baseline) for t in trials]
    reference = trials[baseline.number].metrics if baseline else {}
    share = gpu_memory_share(experiment.machine, trials[baseline.number].runs if baseline else ())
    return [_with_constraints(experiment, t, reference, share) if t.runs else t for t in trials]


def in_rounds_of(baseline: Trial, trial: Trial) -> Trial:
    """The baseline, with its figures from only those rounds that it shared with the trial."""
    runs = tuple(run for round_, run in baseline.rounds.items() if round_ in trial.rounds)
    return replace(baseline, runs=runs, metrics=combined_metrics(runs, baseline.objective.metric))


def baseline_of(trials: Sequence[Trial]) -> Trial | None:
    return next((trial for trial in trials if trial.is_baseline), None)


def expects_updates(run: Run) -> bool | None:
    """True if the trainer's updates can be seen. None until a measurement has shown that."""
    target, good = run.experiment.target, [m for m in run.speed_runs if m.ok]
    if target.always_reports_updates or any("updates_per_step" in m.metrics for m in good):
        return True
    return False if good or (target.output_format and not target.output_format.updates) else None


def baseline_works_on(run: Run, node: str) -> bool:
    """True if its last run there succeeded. Until then, no config is blamed for failing there."""
    here = (m for m in reversed(run.measurements) if m.node == node)
    return next((m.ok for m in here if run.experiment.space.is_baseline(m.config)), False)


def _drifts(objective: Objective, runs: Sequence[SpeedMeasurement], keys: list[str]) -> list[float]:
    explored = (n for n, run in enumerate(runs) if run.ok and run.stage is Stage.EXPLORE)
    latest = {(keys[n], runs[n].slot): n for n in explored}
    scores = {n: objective.score(runs[n].metrics) for n in latest.values()}
    return list(map(float, log_drift(keys, [run.node for run in runs], scores)))


def _gather(
    experiment: Experiment,
    objective: Objective,
    number: int,
    drifted_runs: list[tuple[SpeedMeasurement, float]],
) -> Trial:
    space, config = experiment.space, drifted_runs[0][0].config
    is_baseline = space.is_baseline(config)
    config = space.baseline if is_baseline else space.with_new_knobs(config)
    slots = {run.slot: (run, drift) for run, drift in drifted_runs}.values()
    last = drifted_runs[-1][0]
    failures = [run for run, _ in slots if not run.ok and (run is last or not met_full_disk(run))]
    if is_baseline:  # it is tried again after a failure, so only its latest runs count
        latest = {run.node: run for run, _ in drifted_runs}
        failures = [] if any(run.ok for run in latest.values()) else [last]
    explored = [(run, drift) for run, drift in slots if run.ok and not run.round]
    return Trial(
        number=number,
        config=config,
        is_baseline=is_baseline,
        exclusion=space.exclusion(config),
        objective=objective,
        failure=failures[0] if failures else None,
        deserves_retry=bool(failures) and met_full_disk(failures[0]),
        explored=tuple(run for run, _ in explored),
        drift=fmean([drift for _, drift in explored] or [0]),
        rounds={run.round: run for run, _ in slots if run.ok and run.round},
    )


def _speedups(trials: Sequence[Trial], baseline: Trial) -> dict[int, Speedup]:
    score = baseline.objective.score
    rivals = [trial for trial in trials if trial.rounds and not trial.is_baseline]
    paired = {
        t.number: [round_ for round_ in t.rounds if round_ in baseline.rounds] for t in rivals
    }
    log_ratios = {
        trial.number: [
            math.log(score(trial.rounds[round_].metrics) / score(baseline.rounds[round_].metrics))
            for round_ in paired[trial.number]
        ]
        for trial in rivals
    }
    gains = speedups(log_ratios, paired)
    if len(baseline.rounds) >= MIN_ROUNDS:
        gains[baseline.number] = Speedup(1.0, 1.0, 1.0, len(baseline.rounds))
    return gains


def _with_metrics(
    experiment: Experiment, trial: Trial, speedup: Speedup | None, baseline: Trial | None
) -> Trial:
    if trial.failure:
        return trial
    objective, runs = trial.objective, tuple(trial.rounds.values())
    # The runs for which a finalist was chosen are partly luck, so confirmed figures leave them out.
    if speedup is None or baseline is None:
        runs = (*trial.explored, *runs)
    else:
        runs = tuple(run for run in runs if run.round in baseline.rounds)
    explored = metrics = combined_metrics(runs, objective.metric)
    if trial.explored:
        explored = combined_metrics(trial.explored, objective.metric) if trial.rounds else metrics
        explored = objective.with_score(explored, objective.score(explored) / math.exp(trial.drift))
    given = experiment.gpus(trial.config)
    gpus = len(runs[-1].gpus if given is None else given)
    return replace(
        trial, explored_metrics=explored, runs=runs, metrics=metrics, gpus=gpus, speedup=speedup
    )


def combined_metrics(runs: Sequence[SpeedMeasurement], main: str) -> dict[str, float]:
    """The metrics over several runs. The ``main`` one also gets an interval."""
    metrics = {}
    for name in METRICS:
        if values := [run.metrics[name] for run in runs if name in run.metrics]:
            metrics[name] = max(values) if name in PEAKS else fmean(values)
    metrics[main], interval = geometric_mean([run.metrics[main] for run in runs])
    if interval:
        metrics[f"{main}_low"], metrics[f"{main}_high"] = interval
    return metrics


def _with_constraints(
    experiment: Experiment,
    trial: Trial,
    reference: dict[str, float],
    baseline_gpu_share: float | None,
) -> Trial:
    if not reference:
        unjudged = Constraint("baseline", 1.0, "there is no baseline to compare it with")
        return replace(trial, constraints=(unjudged,))
    space, metrics = experiment.space, trial.with_gpu_zeros(trial.metrics)
    if not trial.exclusion:
        # A declared ratio stands in for one that could not be measured. An exact one replaces the
        # measured one, which is blurred when actors run ahead of the learner.
        declared = space.declared_ratios(trial.config)
        metrics = {name: declared[name] for name in declared.keys() - reference.keys()} | metrics
        if exact := space.exact_ratios:
            baselines = space.declared_ratios(space.baseline)
            metrics = metrics | {name: declared[name] for name in exact}
            reference = reference | {name: baselines[name] for name in exact}
    ratios = {name: metrics[name] for name in TRAINING_RATIOS if name in metrics}
    judged = tuple(constraints(experiment.request, metrics, reference))
    gpu_share = gpu_memory_share(experiment.machine, trial.runs)
    judged += tuple(gpu_headroom(experiment.request, gpu_share, baseline_gpu_share))
    return replace(trial, constraints=judged, ratios=ratios)
