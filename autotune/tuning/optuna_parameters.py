"""Knobs as Optuna's parameters, in the user's own values."""

import math
from itertools import pairwise
from typing import Any

from optuna import distributions

from autotune.records.text import literal
from autotune.space.values import is_number


def distribution(values: list[Any]) -> distributions.BaseDistribution:
    """Numbers get an axis, which is logarithmic where that spreads them more evenly."""
    if not all(map(is_number, values)):
        return distributions.CategoricalDistribution([param(value, values) for value in values])
    low, high = values[0], values[-1]
    log = low > 0 and _widest_gap([math.log(value) for value in values]) < _widest_gap(values)
    if all(isinstance(value, int) for value in values):
        return distributions.IntDistribution(low, high, log=log)
    return distributions.FloatDistribution(low, high, log=log)


def _widest_gap(rising: list[float]) -> float:
    """The widest gap between neighbours, as a share of the whole axis."""
    span = (rising[-1] - rising[0]) or 1
    return max(((b - a) / span for a, b in pairwise(rising)), default=1)


def param(value: Any, among: list[Any]) -> Any:
    """Optuna's plots sort a knob's choices and pass over None, so a mixture becomes text."""
    if all(map(is_number, among)) or {type(other) for other in among} in ({bool}, {str}):
        return value
    return literal(value)
