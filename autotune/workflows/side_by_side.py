"""The finding that learning runs were slower under ``--jobs`` than on the whole machine."""

from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np

from autotune.records import LearningMeasurement, LearningResult, SpeedMeasurement
from autotune.store.run import Run
from autotune.text import figure, percent, plural
from autotune.workflows.finding import Finding

# A smaller loss of speed cannot be told from the noise between runs.
_LEAST_LOSS = 0.15
# The mean number of other runs up to which a run counts as alone, and from which it does not.
_ALONE, _BESIDE = 0.1, 0.5
_LEAST_SEC = 1.0  # over which speeds are compared
# A trainer with a thread that only logs or reports takes a little more than its one core.
_SPARE_CORES = 0.25
_ADVICE = (
    "So the times to the target are longer than a real run's, and may favour configs that need "
    "less of the machine. Lower --jobs, and use a new --out."
)


def slowed_by_jobs(run: Run) -> Iterator[Finding]:
    key = run.experiment.space.key
    by_config: dict[str, list[LearningMeasurement]] = {}
    for own in (*run.learning_runs, *run.target_runs):
        if own.ok and not own.disturbance and own.learning.steps:
            by_config.setdefault(key(own.config), []).append(own)
    for config, runs in by_config.items():
        if any(own.slot_cores for own in runs):
            trials = [own for own in run.speed_runs if own.ok and key(own.config) == config]
            if finding := _slower_than_alone(runs) or _short_of_cores(runs, trials):
                yield finding
                return


def _slower_than_alone(runs: Sequence[LearningMeasurement]) -> Finding | None:
    """Compares the same steps of one config, since a trainer's speed changes as it learns."""
    alone = [run.learning for run in runs if run.runs_beside <= _ALONE]
    beside = [run.learning for run in runs if run.runs_beside >= _BESIDE]
    if not alone or len(beside) < 2:
        return None
    steps = min(run.steps for run in alone + beside)
    rates_alone, rates = ([_rate_until(run, steps) for run in own] for own in (alone, beside))
    rate_alone, rate = median(rates_alone), median(rates)
    is_clear = steps / rate >= _LEAST_SEC and max(rates) < min(rates_alone)
    if not is_clear or rate > (1 - _LEAST_LOSS) * rate_alone:
        return None
    return Finding(
        "slowed_by_jobs",
        f"Side by side, a config took {figure(rate)} env steps/s in {plural(len(beside), 'run')}, "
        f"which is {percent(1 - rate / rate_alone)} less than the {figure(rate_alone)} of "
        f"{plural(len(alone), 'run')} alone. {_ADVICE}",
        {"rate_alone": rate_alone, "rate_side_by_side": rate},
    )


def _short_of_cores(
    runs: Sequence[LearningMeasurement], trials: Sequence[SpeedMeasurement]
) -> Finding | None:
    """More cores alone prove nothing, since idle threads of a pool spin."""
    trials = [trial for trial in trials if "cpu_cores" in trial.metrics]
    if not trials:
        return None
    cores = median(trial.metrics["cpu_cores"] for trial in trials)
    short = [run for run in runs if run.slot_cores and run.slot_cores + _SPARE_CORES < cores]
    if not short:
        return None
    rate = median(run.learning.steps / run.learning.seconds for run in short)
    rate_alone = median(trial.rate * (1 - trial.evaluation_share) for trial in trials)
    if rate > (1 - _LEAST_LOSS) * rate_alone:
        return None
    slot_cores = short[-1].slot_cores or 0
    return Finding(
        "slowed_by_jobs",
        f"A config that took {figure(rate_alone)} env steps/s with {figure(cores)} cores in the "
        f"search had only {plural(slot_cores, 'core')} in its learning runs, where it took "
        f"{figure(rate)}. {_ADVICE}",
        {
            "rate_alone": rate_alone,
            "rate_side_by_side": rate,
            "cpu_cores": cores,
            "slot_cores": slot_cores,
        },
    )


def _rate_until(run: LearningResult, steps: int) -> float:
    points = sorted([(0, 0.0), *((n, sec) for sec, n, _ in run.curve), (run.steps, run.seconds)])
    counts, seconds = zip(*points, strict=True)
    return steps / max(float(np.interp(steps, counts, seconds)), 0.001)
