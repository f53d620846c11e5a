"""Steady-state rates, taken over whole cycles of collecting and updating."""

from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from autotune.agent.counters import TICK_INTERVAL_SEC
from autotune.agent.protocol import Reading
from autotune.execution.measuring.stream import Source, Stream
from autotune.records import Span, Timing

MIN_CYCLES = 3

# A gap of up to two ticks between cycle boundaries comes from the meter's publishing, not a pause.
_NO_PAUSE_SEC = 2 * TICK_INTERVAL_SEC
# One pause more or less in the span moves the rate by its share of the span. Above this share,
# the span must run from one such pause to another.
_NEGLIGIBLE_PAUSE_SHARE = 0.05
# A pause that has not come back after this many durations is taken to be a single event.
_PATIENCE_DURATIONS = 10


@dataclass(frozen=True)
class Rates:
    """Per second, over all processes."""

    steps: float
    updates: float
    samples: float
    phase_share: dict[str, float]
    mean_return: float | None  # of the episodes that ended in the span
    learner_phase_share: dict[str, float] | None  # as in SpeedMeasurement
    actors: int
    policy_lag: float | None  # in updates


def first_warm_boundary(stream: Stream, timing: Timing) -> int | None:
    """The index of the first cycle boundary after the warm-up, once there is one."""
    origin = stream.updating.first if stream.updates else stream.stepping.first
    if origin is None or stream.warmup_steps_done is None:
        return None
    warm = max(origin + timing.warmup_sec, stream.warmup_steps_done, stream.not_before)
    index = bisect_left(stream.cycle_boundaries, warm)
    return index if index < len(stream.cycle_boundaries) else None


def steady_span(stream: Stream, timing: Timing) -> Span | None:
    """The span to take rates over, or None while more must be measured."""
    first = first_warm_boundary(stream, timing)
    if first is None:
        return None
    points = stream.cycle_boundaries
    whole = Span(points[first], points[-1])
    if whole.seconds < timing.duration_sec or len(points) - first <= MIN_CYCLES:
        return None
    pause = max(later - earlier for earlier, later in pairwise(points[first:]))
    if pause <= max(_NO_PAUSE_SEC, _NEGLIGIBLE_PAUSE_SHARE * whole.seconds):
        return whole
    after_pauses = [
        points[index]
        for index in range(first, len(points))
        if index == 0 or points[index] - points[index - 1] >= pause / 2
    ]
    cycles = Span(after_pauses[0], after_pauses[-1])
    if len(after_pauses) > MIN_CYCLES and cycles.seconds >= timing.duration_sec:
        return cycles
    waited = whole.seconds >= _PATIENCE_DURATIONS * timing.duration_sec
    return whole if waited and whole.seconds >= (MIN_CYCLES + 1) * pause else None


def rates_over(stream: Stream, span: Span) -> Rates:
    """Steps and samples add up over processes. Ranks update together, so theirs count once."""
    steps = samples = own_updates = rank_updates = episodes = return_sum = lagged = lag_sum = 0.0
    phases: Counter[str] = Counter()
    learners: list[dict[str, float]] = []
    actors = 0
    for source in stream.sources.values():
        first, last, seconds = _ends(source, span)
        steps += (last.steps - first.steps) / seconds
        samples += (last.samples - first.samples) / seconds
        episodes += last.episodes - first.episodes
        return_sum += last.return_sum - first.return_sum
        lagged += last.lags[0] - first.lags[0]
        lag_sum += last.lags[1] - first.lags[1]
        updates = (last.updates - first.updates) / seconds
        if last.ranked:
            rank_updates = max(rank_updates, updates)
        else:
            own_updates += updates
        shares = {
            name: (total - first.phase_sec.get(name, 0.0)) / seconds
            for name, total in last.phase_sec.items()
        }
        phases.update(shares)
        if last.steps > first.steps:
            actors += 1
        elif updates:
            learners.append(shares)
    mean_return = return_sum / episodes if episodes else None
    lag = lag_sum / lagged if lagged else None
    learner = None
    if learners:
        learner = {name: fmean(own.get(name, 0.0) for own in learners) for name in phases}
    updates = own_updates + rank_updates
    return Rates(steps, updates, samples, dict(phases), mean_return, learner, actors, lag)


def _ends(source: Source, span: Span) -> tuple[Reading, Reading, float]:
    """The two readings between which one process is measured, and the time between them.

    Processes report at different moments, so each is cut at its own cycle boundaries. One that
    lived for only part of the span adds what it did within it.
    """
    marks = [reading for reading in source.readings if reading.mark]
    for points in (marks, source.turn_starts):
        times = [point.time for point in points]
        first, last = bisect_right(times, span.start), bisect_right(times, span.end) - 1
        if first and span.start - times[first - 1] <= _NO_PAUSE_SEC:
            first -= 1
        if first < last:
            period = max(later - earlier for earlier, later in pairwise(times[first : last + 1]))
            uncovered = max(times[first] - span.start, span.end - times[last])
            if uncovered <= 1.5 * period + _NO_PAUSE_SEC:
                return points[first], points[last], times[last] - times[first]
    return _totals_at(source, span.start), _totals_at(source, span.end), span.seconds


def _totals_at(source: Source, time: float) -> Reading:
    index = bisect_right(source.readings, time, key=lambda reading: reading.time)
    return source.readings[index - 1] if index else Reading("", time)
