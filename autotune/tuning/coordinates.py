"""Places configs in the unit cube, for a model."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.records.measurements import Config
from autotune.space.values import identity, is_number
from autotune.stats.intervals import Floats


def coordinates(
    knobs: dict[str, list[Any]], known: Sequence[Config], candidates: Sequence[Config]
) -> Floats:
    """A row from 0 to 1 for each config. Sizes are on a log scale, and choices are one-hot."""
    columns: list[Any] = []
    for name, values in knobs.items():
        own = [config[name] for config in (*known, *candidates)]
        if len(values) == 1:
            continue
        if not all(map(is_number, values)):
            names = np.array([identity(value) for value in own])
            tried = sorted(set(names[: len(known)]))
            columns += [names == choice for choice in (tried if len(values) > 2 else tried[:1])]
        elif values[0] > 0:
            width = math.log(values[-1] / values[0])
            columns.append(np.log(np.array(own, float) / values[0]) / width)
        else:
            columns.append(np.searchsorted(values, own) / (len(values) - 1))
    columns = columns or [np.zeros(len(known) + len(candidates))]  # no knob has a second value
    return np.asarray(np.clip(np.array(columns, float).T, 0, 1))
