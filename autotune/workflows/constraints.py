"""The guard and the limits, applied to measured metrics."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from autotune.config.request import Bounds, Request

# A ratio is measured over a finite span, so a config exactly on a bound reads a little off it.
GUARD_TOLERANCE = 0.02


@dataclass(frozen=True)
class Constraint:
    """``excess`` is above 0 if it is broken. It is relative, so all constraints share one scale."""

    name: str
    excess: float
    reason: str


def constraints(
    request: Request, metrics: Mapping[str, float], baseline: Mapping[str, float]
) -> Iterator[Constraint]:
    for ratio, bounds in request.guard.items():
        if baseline.get(ratio):
            multiple = metrics.get(ratio, 0.0) / baseline[ratio]
            for side, sign, bound in _sides(bounds):
                if bound > 0:
                    excess = sign * math.log(max(multiple, 1e-6) / bound) - GUARD_TOLERANCE
                    reason = (
                        f"guard: {ratio} is {multiple:.3g} times the baseline's, "
                        f"and its {side} is {bound:g}"
                    )
                    yield Constraint(f"guard.{ratio}.{side}", excess, reason)
    for metric, bounds in request.limits.items():
        value = metrics.get(metric, 0.0)  # a trial on the CPU uses none of a GPU
        for side, sign, bound in _sides(bounds):
            excess = sign * (value - bound) / (max(abs(value), abs(bound)) or 1.0)
            found = f"is {value:,.4g}" if metric in metrics else "was not measured"
            reason = f"limit: {metric} {found}, and its {side} is {bound:g}"
            yield Constraint(f"limits.{metric}.{side}", excess, reason)


def _sides(bounds: Bounds) -> Iterator[tuple[str, int, float]]:
    if bounds.min is not None:
        yield "min", -1, bounds.min
    if bounds.max is not None:
        yield "max", 1, bounds.max
