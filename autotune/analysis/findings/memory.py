"""RAM that keeps growing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from autotune.analysis.findings.finding import Finding
from autotune.analysis.stretches import Stretch, quarters
from autotune.records import GIB, Measurement
from autotune.space.space import Space
from autotune.text import duration, figure, size

# Allocators and huge pages move a process by a few MiB.
LEAST_GROWTH_BYTES = 8 * 2**20
# Each quarter must add this share of an even part: one large allocation is no trend.
_EVEN_SHARE = 0.3
# Growth that would take longer than this to fill the machine outlasts most runs.
_HORIZON_SEC = 48 * 3600
_IMAGE_BYTES = 84 * 84  # a step this large most likely holds a frame


@dataclass(frozen=True)
class Growth:
    bytes_per_step: float
    bytes_per_sec: float
    bytes_now: float
    steps_now: float


def ram_growth(run: Measurement) -> Growth | None:
    """Over the last three quarters, since much is still being allocated in the first."""
    line = run.timeline
    parts = quarters(line)[1:] if line and line.ram_gib else []
    if line is None or not parts:
        return None
    whole = Stretch(line, parts[0].first, parts[-1].last)
    grown = GIB * whole.growth(line.ram_gib)
    least = _EVEN_SHARE * grown / len(parts)
    if grown < LEAST_GROWTH_BYTES or any(GIB * p.growth(line.ram_gib) < least for p in parts):
        return None
    per_step = grown / whole.growth(line.steps)
    return Growth(per_step, grown / whole.seconds, GIB * line.ram_gib[-1], line.steps[-1])


def memory_growth(space: Space, run: Measurement) -> Iterator[Finding]:
    growth = ram_growth(run)
    if growth is None:
        return
    machine, limit = space.machine, space.request.limits.get("ram_gib")
    free_gib = machine.ram_free_before_gib or machine.ram_gib
    marks = {f"fill the {figure(free_gib)} GiB that were free": free_gib}
    if limit and limit.max is not None and limit.max < free_gib:
        marks = {f"pass the ram_gib limit of {limit.max:g}": limit.max, **marks}
    if (min(marks.values()) * GIB - growth.bytes_now) / growth.bytes_per_sec > _HORIZON_SEC:
        return

    settings = {**space.built_in.defaults, **space.fixed, **run.config} if space.built_in else {}
    capacity = settings.get("buffer_size")
    parts = [
        f"RAM grows by {size(growth.bytes_per_step)} per env step "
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
        return f"Keep buffer_size under {steps}."
    frames = ", or store each frame once, as uint8" * (growth.bytes_per_step >= _IMAGE_BYTES)
    return f"If that is a replay buffer, keep it under {steps} steps{frames}. If not, it is a leak."
