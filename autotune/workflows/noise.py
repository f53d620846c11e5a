"""Findings about noise: load from other processes, and repeated runs that differ."""

import math
from collections.abc import Iterator, Sequence

from autotune.config.experiment import Experiment
from autotune.records import BUSY_CPU_PCT, BUSY_GPU_PCT, Measurement
from autotune.stats.intervals import pooled_squares
from autotune.text import percent, sentences
from autotune.workflows.finding import Finding
from autotune.workflows.trials import Trial

# The deviation between runs of one config. At this much, 8 rounds cannot settle a gain of 20%.
NOISY_RUNS = 0.12
_LEAST_FREEDOM = 3


def busy_machine(experiment: Experiment, measurements: Sequence[Measurement]) -> Iterator[Finding]:
    machine, facts = experiment.machine, []
    if (machine.cpu_load_before_pct or 0) >= BUSY_CPU_PCT:
        facts.append(f"The cores were {machine.cpu_load_before_pct:.0f}% busy beforehand.")
    for index, gpu in enumerate(machine.gpus):
        if (gpu.util_before_pct or 0) >= BUSY_GPU_PCT:
            facts.append(f"GPU {index} was {gpu.util_before_pct:.0f}% busy beforehand.")
    if disturbed := [measurement for measurement in measurements if measurement.disturbance]:
        latest = {(experiment.space.key(m.config), m.slot): m for m in measurements}
        left = sum(bool(measurement.disturbance) for measurement in latest.values())
        facts.append(
            f"{len(disturbed)} of {len(measurements)} measurements were disturbed "
            f"({disturbed[-1].disturbance}); "
            + (f"{left} of them still count." if left else "each was repeated undisturbed.")
        )
    if facts:
        yield Finding(
            "busy_machine",
            sentences(*facts, "For figures that hold on a quiet machine, measure on one."),
            {"cpu_load_before_pct": machine.cpu_load_before_pct, "disturbed_runs": len(disturbed)},
        )


def run_noise(trials: Sequence[Trial]) -> tuple[float, int]:
    """The pooled deviation of the log rate between repeated runs, and its degrees of freedom."""
    repeats: dict[tuple[int, str], list[float]] = {}  # by trial and node, whose speeds may differ
    for trial in trials:
        for run in trial.rounds.values():
            repeats.setdefault((trial.number, run.node), []).append(math.log(run.rate))
    squares, freedom = pooled_squares(repeats.values())
    return math.sqrt(squares / freedom) if freedom else 0.0, freedom


def repeat_noise(trials: Sequence[Trial]) -> float | None:
    """The same deviation over all runs, those of exploration too. None with too few repeats."""
    squares, freedom = repeat_squares(trials)
    return math.sqrt(squares / freedom) if freedom >= _LEAST_FREEDOM else None


def repeat_squares(trials: Sequence[Trial]) -> tuple[float, int]:
    runs = ((*trial.explored, *trial.rounds.values()) for trial in trials)
    return pooled_squares([math.log(run.rate) for run in own] for own in runs)


def noisy_runs(trials: Sequence[Trial]) -> Iterator[Finding]:
    deviation, freedom = run_noise(trials)
    if freedom > 1 and deviation >= NOISY_RUNS:
        runs = sum(len(trial.rounds) for trial in trials if len(trial.rounds) > 1)
        yield Finding(
            "noisy",
            f"Repeated runs of one config differ by {percent(deviation)} (their standard "
            f"deviation, over {runs} runs). The intervals allow for that, but exploration may have "
            "missed a better config. Raise measure.duration, or use a quieter machine.",
            {"relative_deviation": deviation, "runs": runs},
        )
