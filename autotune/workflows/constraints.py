"""The guard, the limits and the headroom in GPU memory, applied to measured metrics."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from autotune.config.request import Bounds, Request
from autotune.records import Machine, SpeedMeasurement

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
