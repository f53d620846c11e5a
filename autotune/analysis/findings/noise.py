"""Others' load, and runs that differ for no known reason."""

import math
from collections.abc import Iterator, Sequence

from autotune.analysis.findings.finding import Finding
from autotune.analysis.statistics import pooled_squares
from autotune.analysis.trials import Trial
from autotune.records import BUSY_CPU_PCT, BUSY_GPU_PCT, RATE, Measurement
from autotune.space.space import Space
from autotune.text import percent

# Between runs of one config. At this much, eight rounds cannot settle a gain of a fifth.
NOISY_RUNS = 0.12


def busy_machine(space: Space, measurements: Sequence[Measurement]) -> Iterator[Finding]:
    machine, evidence = space.machine, []
    if (machine.cpu_load_before_pct or 0) >= BUSY_CPU_PCT:
        evidence.append(f"The cores were {machine.cpu_load_before_pct:.0f}% busy beforehand.")
    evidence += [
        f"GPU {index} was {gpu.util_before_pct:.0f}% busy beforehand."
        for index, gpu in enumerate(machine.gpus)
        if (gpu.util_before_pct or 0) >= BUSY_GPU_PCT
    ]
    if disturbed := [measurement for measurement in measurements if measurement.disturbance]:
        slots = {(space.key(m.config), m.stage, m.slot, str(m.variant)): m for m in measurements}
        left = sum(bool(measurement.disturbance) for measurement in slots.values())
        evidence.append(
            f"{len(disturbed)} of {len(measurements)} measurements were disturbed "
            f"({disturbed[-1].disturbance}); "
            + (f"{left} of them still count." if left else "each was repeated in quiet.")
        )
    if evidence:
        advice = "For figures that hold on a quiet machine, measure on one."
        yield Finding("busy_machine", " ".join([*evidence, advice]))


def run_noise(trials: Sequence[Trial]) -> tuple[float, int]:
    """The pooled deviation of the log rate between repeated runs, and its degrees of freedom."""
    repeats: dict[tuple[int, str], list[float]] = {}  # by node, since their paces may differ
    for trial in trials:
        for run in trial.rounds.values():
            repeats.setdefault((trial.number, run.node), []).append(math.log(run.metrics[RATE]))
    squares, freedom = pooled_squares(repeats.values())
    return math.sqrt(squares / freedom) if freedom else 0.0, freedom


def noisy_runs(trials: Sequence[Trial]) -> Iterator[Finding]:
    deviation, freedom = run_noise(trials)
    if freedom > 1 and deviation >= NOISY_RUNS:
        runs = sum(len(trial.rounds) for trial in trials if len(trial.rounds) > 1)
        yield Finding(
            "noisy",
            f"Repeated runs of one config differ by {percent(deviation)} (their standard "
            f"deviation, over {runs} runs). The intervals allow for that, but exploration may have "
            "missed a better config. Raise measure.duration, or use a quieter machine.",
        )
