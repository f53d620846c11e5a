"""Collects the readings of all of a trainer's processes, and finds the cycle boundaries."""

import math
from bisect import bisect_right
from dataclasses import dataclass, field, replace

from autotune.agent.counters import EVALUATION, TICK_INTERVAL_SEC
from autotune.agent.protocol import Reading

# The time between two readings went to evaluation alone if that took this share of it.
_WHOLLY_EVALUATION = 0.9
# Compiling that takes this share of the span so far is kept out of it, up to so many times.
_COMPILE_SHARE, _COMPILE_RESTARTS = 0.01, 10


def evaluation_sec(reading: Reading) -> float:
    return reading.phase_sec.get(EVALUATION, 0.0)


@dataclass
class Source:
    readings: list[Reading] = field(default_factory=list)
    # Where this process took over from another: its first step after the other's updates, or its
    # first update after the other's steps. They stand in for cycle boundaries if the work is split.
    turn_starts: list[Reading] = field(default_factory=list)
    steps_seen: int = 0  # the stream's totals at this source's last reading
    updates_seen: int = 0
    others_wait: bool | None = None  # for its evaluations; None until one has shown that

    def totals_at(self, time: float) -> Reading:
        index = bisect_right(self.readings, time, key=lambda reading: reading.time)
        return self.readings[index - 1] if index else Reading("", time)

    def pauses(self, other: "Source") -> bool:
        """True if the other process, which may be this one, stands still while this evaluates."""
        latest, other_latest = self.readings[-1], other.readings[-1]
        return bool(
            self.others_wait
            or (latest.ranked and other_latest.ranked)
            or (other is self and latest.steps)
        )


class Moments:
    """The times at which something happened, in ascending order."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self.training_times: list[float] = []  # on a clock that stops during evaluations
        self.first: float | None = None
        self.last: float | None = None

    def note(self, time: float, paused_sec: float) -> None:
        # Two processes can read the clock in one order and reach the pipe in the other.
        if self.last is None or time > self.last:
            self.times.append(time)
            self.training_times.append(time - paused_sec)
            self.first, self.last = self.times[0], time

    def any_between(self, start: float, end: float) -> bool:
        return bisect_right(self.times, start) < bisect_right(self.times, end)


class Stream:
    def __init__(self, warmup_steps: int = 0) -> None:
        self.sources: dict[str, Source] = {}
        self.steps = self.updates = self.episodes = 0
        self.stepping, self.updating = Moments(), Moments()  # when each counter moved
        self.warmup_steps_done: float | None = None
        self.longest_pause_sec = 0.0
        self.paused_sec = 0.0  # for which evaluations have held up the training
        self.polled = False  # some process checks meter.running
        # The end of compiling, or the moment at which all copies side by side are warm.
        self.not_before = -math.inf
        self.revised_at = -math.inf  # when the probe last corrected its totals
        self.agent_error = ""  # why some counts may be missing
        self._warmup_steps, self._restarts_left = warmup_steps, _COMPILE_RESTARTS
        self._cycle_starts = Moments()
        self._updaters: set[str] = set()  # since the last cycle start
        self._evaluated_at: dict[str, float] = {}  # by source; infinite while it is under way

    @property
    def cycle_starts(self) -> Moments:
        """When a cycle of collecting and updating began; with no updates, when steps came."""
        return self._cycle_starts if self.updates else self.stepping

    @property
    def cycle_boundaries(self) -> list[float]:
        return self.cycle_starts.times

    @property
    def last_time(self) -> float:
        return max(source.readings[-1].time for source in self.sources.values())

    def last_evaluated(self, now: float) -> float | None:
        """The latest time of an evaluation for which the training may be waiting."""
        waited_for = (
            min(time, now)
            for name, time in self._evaluated_at.items()
            if self.sources[name].others_wait is not False or self.sources[name].readings[-1].steps
        )
        return max(waited_for, default=None)

    def paused_until(self, time: float) -> float:
        """The seconds for which evaluations had held up the training by this time."""
        evaluators = (self.sources[name] for name in self._evaluated_at)
        return max(
            (evaluation_sec(s.totals_at(time)) for s in evaluators if s.pauses(s)), default=0
        )

    def add(self, reading: Reading) -> None:
        source = self.sources.setdefault(reading.source, Source())
        previous = source.readings[-1] if source.readings else Reading(reading.source, 0.0)
        steps, updates = reading.steps - previous.steps, reading.updates - previous.updates
        self.polled = self.polled or reading.polls
        self.episodes += reading.episodes - previous.episodes
        source.readings.append(reading)
        if reading.compile_sec > previous.compile_sec:
            self._note_compiling(reading.time, reading.compile_sec - previous.compile_sec)
        if reading.revisions > previous.revisions:
            self._revise(source)
        if reading.evaluating or reading.evaluation_steps or evaluation_sec(reading):
            self._add_evaluation(source, previous)
        after_updates = self.updates > source.updates_seen or not self.updates
        if (steps and after_updates) or (updates and self.steps > source.steps_seen):
            source.turn_starts.append(reading)
        if updates:
            self._note_move(self.updating, reading.time)
            self.updates += updates
            self._updaters.add(reading.source)
        self.steps += steps
        if steps > 0:
            self._note_steps(reading)
        source.steps_seen, source.updates_seen = self.steps, self.updates

    def _note_compiling(self, time: float, seconds: float) -> None:
        """The measurement starts again after it. Compiling that goes on and on is a real cost."""
        since = max(self.not_before, self.updating.first or time)
        if seconds >= _COMPILE_SHARE * (time - since) and time > since and self._restarts_left:
            self.not_before, self._restarts_left = time, self._restarts_left - 1

    def _revise(self, source: Source) -> None:
        """Takes out of the earlier readings what has proved wrong, so that no total falls."""
        last = source.readings[-1]
        source.readings = [
            replace(
                reading,
                steps=min(reading.steps, last.steps),
                phase_sec={k: min(v, last.phase_sec[k]) for k, v in reading.phase_sec.items()},
            )
            for reading in source.readings
        ]
        self.revised_at, self.paused_sec = last.time, self.paused_until(last.time)

    def _add_evaluation(self, source: Source, previous: Reading) -> None:
        reading = source.readings[-1]
        start, end = previous.time, reading.time
        gain_sec = evaluation_sec(reading) - evaluation_sec(previous)
        if reading.evaluating:
            self._evaluated_at[reading.source] = math.inf
        elif (
            previous.evaluating or gain_sec or reading.evaluation_steps > previous.evaluation_steps
        ):
            self._evaluated_at[reading.source] = end
        if end - start >= TICK_INTERVAL_SEC and (
            (previous.evaluating and reading.evaluating)
            or gain_sec >= _WHOLLY_EVALUATION * (end - start)
        ):
            margin = (1 - _WHOLLY_EVALUATION) * (end - start)
            counters = (self.stepping, self.updating)
            went_on = any(moments.any_between(start + margin, end - margin) for moments in counters)
            source.others_wait = not went_on and source.others_wait is not False
        if source.pauses(source):
            self.paused_sec = max(self.paused_sec, evaluation_sec(reading))

    def _note_steps(self, reading: Reading) -> None:
        self._note_move(self.stepping, reading.time)
        if self.warmup_steps_done is None and self.steps >= self._warmup_steps:
            self.warmup_steps_done = reading.time
        if reading.mark or self._updaters - {reading.source}:
            self._cycle_starts.note(reading.time, self.paused_sec)
            self._updaters.clear()

    def _note_move(self, counter: Moments, time: float) -> None:
        since = counter.training_times[-1:] or self.stepping.training_times[:1]
        if since:
            self.longest_pause_sec = max(self.longest_pause_sec, time - self.paused_sec - since[0])
        counter.note(time, self.paused_sec)
