"""The first runs for speed, which change one knob at a time to learn what each of them does."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

from autotune.records.measurements import RATE, Config
from autotune.space.roles import SCHEDULES, guess_role, learning_rate_names
from autotune.space.values import identity, is_number
from autotune.tuning.target.history import History

# A number is changed by about this factor at most.
_FACTOR = 8
# The next run keeps a change, unless it made a cycle this many times as long as the baseline's, or
# an env step. Good configs are seldom found there.
_LONGER = 1.5
# A cycle this many times shorter makes the later runs cheap, so it may cost that much speed.
_MUCH_SHORTER = 3


def next_screening(history: History, running: Sequence[Config]) -> Config | None:
    """None once each knob has had its run. Lowering comes first, since it shortens the cycle."""
    space = history.space
    point = {name: _nearest(values, space.baseline[name]) for name, values in space.knobs.items()}
    names = [name for name in space.knobs if name not in learning_rate_names(space.knobs)]
    names = [name for name in names if guess_role(name).role not in SCHEDULES]
    for name in sorted(names, key=lambda name: -_place(space.knobs[name], point[name])):
        moved = (point | {name: value} for value in _others(space.knobs[name], point[name]))
        if (changed := next((own for own in moved if not space.why_invalid(own)), None)) is None:
            continue
        config = space.config(changed)
        if not history.runs_of(config) and config not in running:
            return config
        if _is_kept(history, config):
            point = changed
    return None


def _is_kept(history: History, config: Config) -> bool:
    assert history.pilot
    runs, usual_sec = history.runs_of(config), history.pilot.learning.cycle_sec
    if not runs or not history.trial_of(config).feasible:
        return False
    own, usual = (history.trial_of(c).metrics[RATE] for c in (config, history.space.baseline))
    cycle_sec = runs[0].learning.cycle_sec
    is_short = not usual_sec or bool(cycle_sec and cycle_sec < max(_LONGER * usual_sec, 0.5))
    is_shorter = bool(usual_sec and cycle_sec and _MUCH_SHORTER * cycle_sec < usual_sec)
    return is_short and (_MUCH_SHORTER if is_shorter else _LONGER) * own > usual


def _nearest(values: list[Any], own: Any) -> Any:
    """The baseline's value need not be one of the knob's."""
    if all(map(is_number, (*values, own))):
        return min(values, key=lambda value: abs(value - own))
    return next((value for value in values if identity(value) == identity(own)), values[0])


def _place(values: list[Any], own: Any) -> float:
    """From 0 for the lowest value to 1 for the highest. Choices have no order, and get 0.5."""
    if not all(map(is_number, values)):
        return 0.5
    return bisect_left(values, own) / max(len(values) - 1, 1)


def _others(values: list[Any], own: Any) -> Iterator[Any]:
    """The values to try instead, the best first. That is far off, towards the wider side."""
    if not all(map(is_number, values)):
        yield from (value for value in values if identity(value) != identity(own))
        return
    sides = [[v for v in values if v > own], [v for v in reversed(values) if v < own]]
    for side in sorted(sides, key=len, reverse=True):
        near = [v for v in side if min(v, own) <= 0 or max(v / own, own / v) <= _FACTOR]
        yield from reversed(near or side[:1])
