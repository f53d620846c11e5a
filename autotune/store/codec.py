"""The stored form of a measurement: one JSON line, with the same keys for every kind of run."""

import json
import math
from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from autotune.records import (
    RATE,
    LearningMeasurement,
    Measurement,
    ProfileMeasurement,
    SpeedMeasurement,
    Stage,
)

_TYPES: dict[Stage, type[Measurement]] = {
    Stage.EXPLORE: SpeedMeasurement,
    Stage.CONFIRM: SpeedMeasurement,
    Stage.DIAGNOSE: ProfileMeasurement,
    Stage.VERIFY: LearningMeasurement,
    Stage.TUNE: LearningMeasurement,
    Stage.TEST: LearningMeasurement,
}
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def encode(measurement: Measurement) -> bytes:
    empty = ProfileMeasurement({}, measurement.stage, 0, 0, measurement.status)
    line = {**_dump(empty), "learning": None, **_dump(measurement)}
    line["cards"] = line.pop("gpus")  # format 1 stores them under this key
    return json.dumps(line, allow_nan=False).encode() + b"\n"


def decode(line: bytes) -> Measurement | None:
    """None for a line that is torn or damaged."""
    try:
        data = json.loads(line)
        data["gpus"] = data.get("cards", ())
        measurement: Measurement = _adapter(_TYPES[data["stage"]]).validate_python(data)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    return measurement if _is_plausible(measurement) else None


def _dump(measurement: Measurement) -> Any:
    return _adapter(type(measurement)).dump_python(measurement)


def _is_plausible(run: Measurement) -> bool:
    if isinstance(run, LearningMeasurement):
        has_time = not run.ok or 0 < run.learning.seconds < math.inf
        return has_time and (run.speed is None or _is_plausible(run.speed))
    assert isinstance(run, SpeedMeasurement)
    if line := run.timeline:
        columns = [line.steps, line.cpu_sec, line.ram_gib, line.acts, line.evaluation_sec]
        columns += line.phase_sec.values()
        rows = len(line.sec)
        if not 0 <= line.steady_from < rows - 1 or any(len(c) not in (0, rows) for c in columns):
            return False
    if not 0 <= run.evaluation_share < 1:
        return False
    has_rate = run.metrics.get(RATE, 0) > 0
    return not run.ok or (has_rate and all(0 <= x < math.inf for x in run.metrics.values()))
