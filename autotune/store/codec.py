"""The stored form of a measurement: one JSON line, without the secrets that it may quote."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from autotune.launch.secret_forms import is_secret
from autotune.launch.secrets import Mask
from autotune.records.measurements import (
    RATE,
    LearningMeasurement,
    Measurement,
    ProfileMeasurement,
    SpeedMeasurement,
    Stage,
)
from autotune.records.script_facts import CallArgument, Edit, ScriptFacts
from autotune.store import migrate

_TYPES: dict[Stage, type[Measurement]] = {
    Stage.DISCOVER: SpeedMeasurement,
    Stage.EXPLORE: SpeedMeasurement,
    Stage.CONFIRM: SpeedMeasurement,
    Stage.DIAGNOSE: ProfileMeasurement,
    Stage.TUNE: LearningMeasurement,
    Stage.TEST: LearningMeasurement,
}
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def encode(measurement: Measurement) -> bytes:
    line = _adapter(type(measurement)).dump_python(measurement)
    return json.dumps(line, allow_nan=False).encode() + b"\n"


def decode(line: bytes) -> Measurement | None:
    """None for a line that is torn or damaged."""
    try:
        data = json.loads(line)
        migrate.upgrade_measurement(data)
        measurement: Measurement = _adapter(_TYPES[data["stage"]]).validate_python(data)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    return measurement if _is_plausible(measurement) else None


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


def without_quoted_secrets(measurement: Measurement, mask: Mask) -> Measurement:
    if isinstance(measurement, ProfileMeasurement) and measurement.profile:
        measurement = replace(measurement, profile=measurement.profile.with_text(mask.hide))
    script = measurement.script and _hidden_facts(measurement.script, mask)
    return replace(measurement, reason=mask.hide(measurement.reason), script=script)


def _hidden_facts(facts: ScriptFacts, mask: Mask) -> ScriptFacts:
    settings = tuple(
        replace(setting, help=mask.hide(setting.help))
        for setting in facts.settings
        if not any(
            is_secret(setting.name, str(value))
            for value in (setting.value, setting.final_value, *setting.choices)
        )
    )
    arguments = tuple(_hidden_argument(argument, mask) for argument in facts.arguments)
    return replace(facts, settings=settings, arguments=arguments)


def _hidden_argument(argument: CallArgument, mask: Mask) -> CallArgument:
    value = argument.value
    if is_secret(argument.key.partition("@")[0], str(value)):
        value = None
    elif isinstance(value, str):
        value = mask.hide(value)
    return replace(argument, value=value, edit=argument.edit and _hidden_edit(argument.edit, mask))


def _hidden_edit(edit: Edit, mask: Mask) -> Edit | None:
    """None if the place of the value cannot be found again, as when it is within a secret."""
    source, before = mask.hide(edit.source), mask.hide(edit.source[: edit.start])
    replaced = edit.source[edit.start : edit.end]
    if not source.startswith(before + replaced):
        return None
    return replace(edit, source=source, start=len(before), end=len(before + replaced))
