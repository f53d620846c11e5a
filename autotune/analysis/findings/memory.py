"""RAM that keeps growing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from autotune.analysis.findings.finding import Finding
from autotune.analysis.stretches import quarters, steady
from autotune.records import GIB, Config, Measurement, Stage, Timeline
from autotune.space.space import Space
from autotune.text import duration, figure, size
from autotune.trainers.knobs import ATARI_STEP_BYTES, is_atari

# Allocators and huge pages move a process by a few MiB.
LEAST_GROWTH_BYTES = 8 * 2**20
# Of the growth, from each quarter to the next. One allocation, or growth that ended, is no trend.
_LEAST_SHARE, _MOST_SHARE = 0.05, 0.7
# Growth that would take longer than this to fill the machine outlasts most runs.
_HORIZON_SEC = 48 * 3600
_HARMLESS_GIB = 1.0
_IMAGE_BYTES = 84 * 84  # a step this large most likely holds a frame


@dataclass(frozen=True)
class Growth:
    bytes_per_step: float
    bytes_per_sec: float
    bytes_now: float
    steps_now: float


def ram_growth(run: Measurement) -> Growth | None:
    """From the medians of the quarters, since an allocator takes and returns MiBs as it goes."""
    line = run.timeline
    parts = quarters(line) if line and line.ram_gib else []
    if line is None or not parts:
        return None
    levels, steps = (
        [median(column[part.first : part.last + 1]) for part in parts]
        for column in (line.ram_gib, line.steps)
    )
    rises = [GIB * (later - earlier) for earlier, later in pairwise(levels)]
    grown = sum(rises)
    if grown < LEAST_GROWTH_BYTES or max(rises) > _MOST_SHARE * grown:
        return None
    return (
        _growth(line, grown / (steps[-1] - steps[0])) if min(rises) > _LEAST_SHARE * grown else None
    )


def may_fill_memory(space: Space, run: Measurement) -> bool:
    """Whether a full buffer could take much RAM, on evidence too weak for a finding as well."""
    line, capacity = run.timeline, space.settings(run.config).get("buffer_size", 0)
    if line is None or not line.ram_gib or _projected_growth(space, run):
        return True
    gib_per_step = steady(line).growth(line.ram_gib) / steady(line).growth(line.steps)
    return bool(capacity * gib_per_step > _HARMLESS_GIB)


def _projected_growth(space: Space, run: Measurement) -> Growth | None:
    """What a built-in stores of an Atari step is known, and a short run would only blur it."""
    settings, line = space.settings(run.config), run.timeline
    is_filling = (
        run.stage is Stage.DIAGNOSE and line and line.steps[-1] < settings.get("buffer_size", 0)
    )
    if line and line.ram_gib and is_filling and _keeps_raw_stacks(settings):
        return _growth(line, ATARI_STEP_BYTES)
    return ram_growth(run)


def _keeps_raw_stacks(settings: Config) -> bool:
    return settings["compression"] == "none" and is_atari(settings["env"])


def _growth(line: Timeline, bytes_per_step: float) -> Growth:
    per_sec = bytes_per_step * steady(line).rate
    return Growth(bytes_per_step, per_sec, GIB * line.ram_gib[-1], line.steps[-1])


def memory_growth(space: Space, run: Measurement) -> Iterator[Finding]:
    growth = _projected_growth(space, run)
    if growth is None:
        return
    machine, limit = space.machine, space.request.limits.get("ram_gib")
    free_gib = machine.ram_free_before_gib or machine.ram_gib
    marks = {f"fill the {figure(free_gib)} GiB that were free": free_gib}
    if limit and limit.max is not None and limit.max < free_gib:
        marks = {f"pass the ram_gib limit of {limit.max:g}": limit.max, **marks}
    if (min(marks.values()) * GIB - growth.bytes_now) / growth.bytes_per_sec > _HORIZON_SEC:
        return

    capacity = space.settings(run.config).get("buffer_size")
    is_known = growth.bytes_per_step == ATARI_STEP_BYTES and space.built_in
    basis = ", the size of a 4x84x84 stack" if is_known else ""
    parts = [
        f"RAM grows by {size(growth.bytes_per_step)} per env step{basis} "
        f"({size(growth.bytes_per_sec)}/s), and is at {figure(growth.bytes_now / GIB)} GiB."
    ]
    end_bytes = math.inf
    if capacity and capacity > growth.steps_now:
        end_bytes = growth.bytes_now + growth.bytes_per_step * (capacity - growth.steps_now)
        parts.append(
            f"The full buffer of {capacity:,} steps takes "
            f"{size(growth.bytes_per_step * capacity)}, for {figure(end_bytes / GIB)} GiB in all."
        )
    passed = {words: gib for words, gib in marks.items() if gib * GIB < end_bytes}
    parts += [_when(words, gib, growth) for words, gib in passed.items()]
    parts.append(_advice(growth, min(passed.values()), bool(capacity)) if passed else "That fits.")
    yield Finding("memory_growth", " ".join(parts))


def _when(words: str, gib: float, growth: Growth) -> str:
    left = gib * GIB - growth.bytes_now
    if left <= 0:
        return f"That is enough to {words}."
    return f"At this pace it will {words} in {duration(left / growth.bytes_per_sec)}."


def _advice(growth: Growth, most_gib: float, is_built_in: bool) -> str:
    fits = growth.steps_now + (most_gib * GIB - growth.bytes_now) / growth.bytes_per_step
    if fits < 1:
        return "It takes more than that before it stores a step."
    unit = 10 ** max(math.floor(math.log10(fits)) - 1, 0)
    steps = f"{math.floor(fits / unit) * unit:,}"
    if is_built_in:
        compress = ", or set compression: lz4" * (growth.bytes_per_step == ATARI_STEP_BYTES)
        return f"Keep buffer_size under {steps}{compress}."
    frames = ", or store each frame once, as uint8" * (growth.bytes_per_step >= _IMAGE_BYTES)
    return f"If that is a replay buffer, keep it under {steps} steps{frames}. If not, it is a leak."
