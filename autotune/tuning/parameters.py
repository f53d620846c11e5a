"""Knobs as Optuna's parameters, and configs as points in the unit cube for a model."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import optuna
from optuna import distributions

from autotune.records.measurements import Config
from autotune.records.text import literal
from autotune.space.space import Space
from autotune.space.values import identity, in_order, is_number
from autotune.stats.intervals import Floats


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def new_study(
    objectives: Mapping[str, str], sampler: optuna.samplers.BaseSampler | None = None
) -> optuna.Study:
    directions = [optuna.study.StudyDirection[f"{way.upper()}IMIZE"] for way in objectives.values()]
    with quietly():
        return optuna.create_study(study_name="autotune", directions=directions, sampler=sampler)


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


def coordinates(
    knobs: dict[str, list[Any]], known: Sequence[Config], candidates: Sequence[Config]
) -> Floats:
    """A row from 0 to 1 for each config. Sizes are on a log scale, and choices are one-hot."""
    columns: list[Any] = []
    for name, values in knobs.items():
        column = [config[name] for config in (*known, *candidates)]
        if len(values) == 1:
            continue
        if not all(map(is_number, values)):
            names = np.array([identity(value) for value in column])
            tried = sorted(set(names[: len(known)]))
            columns += [names == choice for choice in (tried if len(values) > 2 else tried[:1])]
        elif values[0] > 0:
            width = math.log(values[-1] / values[0])
            columns.append(np.log(np.array(column, float) / values[0]) / width)
        else:
            columns.append(np.searchsorted(values, column) / (len(values) - 1))
    columns = columns or [np.zeros(len(known) + len(candidates))]  # no knob has a second value
    return np.asarray(np.clip(np.array(columns, float).T, 0, 1))


class Parameters:
    """A space's knobs as Optuna's parameters. Each knob's values include the baseline's."""

    def __init__(self, space: Space) -> None:
        self.values = {
            name: in_order([*values, space.baseline[name]]) for name, values in space.knobs.items()
        }
        self.distributions = {name: distribution(values) for name, values in self.values.items()}

    def of(self, point: Config) -> dict[str, Any]:
        return {name: param(point[name], values) for name, values in self.values.items()}

    def point(self, params: Mapping[str, Any]) -> Config:
        """The listed values that are nearest to those which a sampler has suggested."""
        return {name: self._nearest(name, suggested) for name, suggested in params.items()}

    def coordinates(self, known: Sequence[Config], candidates: Sequence[Config]) -> Floats:
        return coordinates(self.values, known, candidates)

    def _nearest(self, name: str, suggested: Any) -> Any:
        values, kind = self.values[name], self.distributions[name]
        if isinstance(kind, distributions.CategoricalDistribution):
            return next(v for v in values if identity(param(v, values)) == identity(suggested))
        if getattr(kind, "log", False):
            return min(values, key=lambda value: max(value / suggested, suggested / value))
        return min(values, key=lambda value: abs(value - suggested))
