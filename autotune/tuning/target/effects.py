"""How the time to the target depends on each knob, by the model of the search."""

import math
from typing import Any

from autotune.records.measurements import Config
from autotune.space.values import identity
from autotune.stats.threads import one_thread
from autotune.tuning.target.history import History
from autotune.tuning.target.model import TimeModel


def predicted_times(history: History, centre: Config) -> dict[str, list[tuple[Any, float]]]:
    """For each knob, its valid values and their seconds, with the other knobs as in ``centre``."""
    space, by_knob = history.space, {}
    own = {name: centre[name] for name in space.knobs}
    with one_thread():
        model = TimeModel(history)
        for name, values in space.knobs.items():
            points = {identity(value): own | {name: value} for value in (*values, own[name])}
            valid = [point for point in points.values() if space.why_invalid(point) is None]
            logs = list(model.predict(list(map(space.config, valid))).log_sec) if valid else []
            by_knob[name] = [(p[name], math.exp(log)) for p, log in zip(valid, logs, strict=True)]
    return by_knob
