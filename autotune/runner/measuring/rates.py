"""Steady-state rates, taken over whole cycles of collecting and updating, without evaluations."""

from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from autotune.agent.counters import EVALUATION, TICK_INTERVAL_SEC
from autotune.agent.protocol import Reading
from autotune.records.measurements import Span, Timing
from autotune.runner.measuring.stream import Source, Stream, evaluation_sec

# A gap of up to two ticks between cycle boundaries comes from the meter's publishing, not a pause.
_NO_PAUSE_SEC = 2 * TICK_INTERVAL_SEC
# One pause more or less in the span moves the rate by its share of the span. Above this share,
# the span must run from one such pause to another.
_NEGLIGIBLE_PAUSE_SHARE = 0.05
# A pause that has not come back after this many durations is taken to be a single event.
_PATIENCE_DURATIONS = 10
# A trainer that ends by itself is measured on what it did, if it trained for at least this long.
LEAST_TRAINING_SEC = 0.2
# The least share of a span that counts as training, since a process may only evaluate in it.
_LEAST_SHARE = 1e-3


@dataclass(frozen=True)
class Rates:
    """Per second of training, over all processes."""

    steps: float
    updates: float
    samples: float
    phase_share: dict[str, float]
    mean_return: float | None  # of the episodes that ended in the span
    learner_phase_share: dict[str, float] | None  # as in SpeedMeasurement
    actors: int
    policy_lag: float | None  # in updates
    evaluation_share: float  # of the time from the span's start


def first_warm_boundary(stream: Stream, timing: Timing) -> int | None:
    """The index of the first cycle boundary after the warm-up, once there is one."""
    origin = stream.updating.first if stream.updates else stream.stepping.first
    if origin is None or stream.warmup_steps_done is None:
        return None
    warm = max(origin + timing.warmup_sec, stream.warmup_steps_done, stream.not_before)
    index = bisect_left(stream.cycle_boundaries, max(warm, stream.revised_at))
    return index if index < len(stream.cycle_boundaries) else None


def steady_span(stream: Stream, timing: Timing) -> Span | None:
    """The span to take rates over, or None while more must be measured."""
    first = first_warm_boundary(stream, timing)
    if first is None:
        return None
    times, points = stream.cycle_starts.times, stream.cycle_starts.training_times
    whole, seconds = Span(times[first], times[-1]), points[-1] - points[first]
    # A trainer that does little but evaluate is not watched without end.
    waited = whole.seconds >= _PATIENCE_DURATIONS * timing.duration_sec
    least_sec = min(LEAST_TRAINING_SEC, timing.duration_sec) if waited else timing.duration_sec
    if seconds < least_sec or len(points) - first <= timing.least_cycles:
        return None
    pause = max(later - earlier for earlier, later in pairwise(points[first:]))
    if pause <= max(_NO_PAUSE_SEC, _NEGLIGIBLE_PAUSE_SHARE * seconds):
        return whole
    after_pauses = [
        index
        for index in range(first, len(points))
        if index == 0 or points[index] - points[index - 1] >= pause / 2
    ]
    start, end = after_pauses[0], after_pauses[-1]
    if len(after_pauses) > timing.least_cycles and points[end] - points[start] >= least_sec:
        return Span(times[start], times[end])
    return whole if waited and seconds >= (timing.least_cycles + 1) * pause else None


def finished_span(stream: Stream, timing: Timing) -> Span | None:
    """The steadiest part of a run that ended too soon for a steady span. None if it hardly ran."""
    times, points = stream.cycle_starts.times, stream.cycle_starts.training_times
    earliest = bisect_left(times, max(stream.revised_at, stream.warmup_steps_done or 0.0))
    if len(times) - earliest > 1:
        # The warm-up is cut short where it would take more than half of the run.
        middle = bisect_right(points, (points[earliest] + points[-1]) / 2, lo=earliest) - 1
        warm = first_warm_boundary(stream, timing)
        for first in (middle if warm is None else min(warm, middle), earliest):
            if points[-1] - points[first] >= LEAST_TRAINING_SEC:
                return Span(times[first], times[-1])
    if stream.stepping.first is None:
        return None
    end = max(stream.stepping.times[-1:] + stream.updating.times[-1:])
    span = Span(max(stream.stepping.first, stream.revised_at), end)
    paused_sec = stream.paused_until(span.end) - stream.paused_until(span.start)
    has_steps = stream.stepping.any_between(span.start, span.end)
    return span if has_steps and span.seconds - paused_sec >= LEAST_TRAINING_SEC else None


def rates_over(stream: Stream, span: Span) -> Rates:
    """Steps and samples add up over processes. Ranks update together, so theirs count once."""
    steps = samples = own_updates = rank_updates = episodes = return_sum = lagged = lag_sum = 0.0
    phases: Counter[str] = Counter()
    learners: list[dict[str, float]] = []
    actors = 0
    has_whole_cycles = span.start in stream.cycle_boundaries
    evaluators = [s for s in stream.sources.values() if evaluation_sec(s.readings[-1])]
    for source in stream.sources.values():
        first, last, cut = _ends(source, span, has_whole_cycles)
        pauses = (_evaluation_within(other, cut) for other in evaluators if other.pauses(source))
        seconds = max(cut.seconds - max(pauses, default=0.0), _LEAST_SHARE * cut.seconds)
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
            if name != EVALUATION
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
        learner = {name: fmean(split.get(name, 0.0) for split in learners) for name in phases}
    updates = own_updates + rank_updates
    paused = _evaluation_share(stream, span.start)
    return Rates(steps, updates, samples, dict(phases), mean_return, learner, actors, lag, paused)


def _evaluation_share(stream: Stream, start: float) -> float:
    """Up to the latest reading, since a span ends before any evaluation that is under way."""
    end = stream.last_time
    share = (stream.paused_until(end) - stream.paused_until(start)) / (end - start)
    return min(max(share, 0.0), 1 - _LEAST_SHARE)


def _evaluation_within(source: Source, span: Span) -> float:
    return evaluation_sec(source.totals_at(span.end)) - evaluation_sec(source.totals_at(span.start))


def _ends(source: Source, span: Span, has_whole_cycles: bool) -> tuple[Reading, Reading, Span]:
    """The two readings between which one process is measured, and the time between them.

    Processes report at different moments, so each is cut at its own cycle boundaries. One that
    lived for only part of the span adds what it did within it.
    """
    marks = [reading for reading in source.readings if reading.mark]
    for points in (marks, source.turn_starts) if has_whole_cycles else ():
        times = [point.time for point in points]
        first, last = bisect_right(times, span.start), bisect_right(times, span.end) - 1
        if first and span.start - times[first - 1] <= _NO_PAUSE_SEC:
            first -= 1
        if first < last:
            period = max(later - earlier for earlier, later in pairwise(times[first : last + 1]))
            uncovered = max(times[first] - span.start, span.end - times[last])
            if uncovered <= 1.5 * period + _NO_PAUSE_SEC:
                return points[first], points[last], Span(times[first], times[last])
    return source.totals_at(span.start), source.totals_at(span.end), span
