"""Findings about a guard or a limit that cannot work, since its metric was not measured."""

from collections.abc import Iterator, Sequence

from autotune.config.experiment import Experiment
from autotune.records import GPU_METRICS, TRAINING_RATIOS
from autotune.targets.target import Counting
from autotune.text import plural, sentences
from autotune.workflows.finding import Finding
from autotune.workflows.trials import Trial

_UNSEEN_WAY_TO_WIN = {
    "samples_per_step": "it trains on smaller batches",
    "updates_per_step": "it makes fewer updates, on larger batches",
}
_HOW_TO_MEASURE = {
    **dict.fromkeys(TRAINING_RATIOS, "State it under derived."),
    **dict.fromkeys(GPU_METRICS, "The GPU's driver gave no reading of it."),
    "policy_lag": "A trainer reports it with meter.update(samples, policy_lag=...), or 0 for none.",
}


def unguarded_ratios(experiment: Experiment, baseline: Trial) -> list[str]:
    """The training ratios that the guard bounds, but that are neither measured nor declared."""
    known, guard = _known_ratios(experiment, baseline), experiment.request.guard
    bounded = (ratio for ratio in guard if guard[ratio].min or guard[ratio].max is not None)
    return [ratio for ratio in bounded if ratio not in known]


def training_not_measured(experiment: Experiment, baseline: Trial) -> Iterator[Finding]:
    evidence = {"measured_sec": sum(run.measured_sec for run in baseline.runs)}
    if not _known_ratios(experiment, baseline):
        remedy = "Give progress a pattern for updates (auto sees only torch's optimisers)"
        if experiment.target.counting is Counting.METER:
            remedy = "Call meter.update(batch_size) after each update"
        yield Finding(
            "training_not_measured",
            "The baseline reported no gradient update, so a config may be faster only because it "
            f"trains less. {remedy}, or state samples_per_step and updates_per_step under derived. "
            "If updates start late, set measure.warmup_steps.",
            evidence,
        )
        return
    for ratio in unguarded_ratios(experiment, baseline):
        (seen,) = set(TRAINING_RATIOS) - {ratio}
        yield Finding(
            "training_not_measured",
            f"The guard sees {seen}, but {ratio} was not measured, so a config may be faster only "
            f"because {_UNSEEN_WAY_TO_WIN[ratio]}. State {ratio} under derived, in terms of the "
            f"knobs. If it does not matter, set guard.{ratio} to false.",
            {**evidence, "ratio": ratio},
        )


def limit_not_measured(experiment: Experiment, trials: Sequence[Trial]) -> Iterator[Finding]:
    pool = [trial for trial in trials if trial.runs and not trial.exclusion]
    machine = experiment.machine
    for metric in experiment.request.limits:
        if pool and metric in GPU_METRICS and not machine.gpus:
            yield Finding(
                "limit_not_measured",
                f"{metric} has a limit, but was not measured: {machine.no_gpu_reason}. Every trial "
                "is taken to use no GPU, so the result says nothing about that limit on a machine "
                "with one.",
                {"metric": metric, "trials": len(pool)},
            )
        elif count := sum(metric in trial.unmeasured_limits for trial in pool):
            where = (
                "any trial" if count == len(pool) else f"{count} of {plural(len(pool), 'trial')}"
            )
            yield Finding(
                "limit_not_measured",
                sentences(
                    f"{metric} has a limit, but was not measured in {where}. A trial that cannot "
                    "be checked against a limit is not feasible.",
                    _HOW_TO_MEASURE.get(metric, ""),
                    "If you remove the limit and search again, the stored trials still count.",
                ),
                {"metric": metric, "trials": count},
            )


def _known_ratios(experiment: Experiment, baseline: Trial) -> set[str]:
    """The guard compares multiples of the baseline's ratio, so a ratio of 0 is of no use to it."""
    declared = experiment.space.declared_ratios(baseline.config)
    return {name for name in TRAINING_RATIOS if baseline.metrics.get(name) or name in declared}
