"""The Pareto front."""

import math
from collections.abc import Mapping, Sequence


def scores(metrics: Mapping[str, float], objectives: Mapping[str, str]) -> tuple[float, ...]:
    """Higher is better on every axis. A metric that was not measured ranks last."""
    return tuple(
        metrics[name] * (1 if direction == "max" else -1) if name in metrics else -math.inf
        for name, direction in objectives.items()
    )


def front(points: Sequence[tuple[float, ...]]) -> set[int]:
    """The indices of the points that no other point dominates. Equal points all stay."""
    kept: list[int] = []
    # In this order only an earlier point can dominate a later one, and most often the latest.
    for index in sorted(range(len(points)), key=points.__getitem__, reverse=True):
        if not any(dominates(points[other], points[index]) for other in reversed(kept)):
            kept.append(index)
    return set(kept)


def dominates(a: tuple[float, ...], b: tuple[float, ...]) -> bool:
    return a != b and all(x >= y for x, y in zip(a, b, strict=True))
