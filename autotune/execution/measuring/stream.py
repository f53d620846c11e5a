"""Collects the readings of all of a trainer's processes, and finds the cycle boundaries."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from autotune.agent.protocol import Reading


@dataclass
class Source:
    readings: list[Reading] = field(default_factory=list)
    # Where this process took over from another: its first step after the other's updates, or its
    # first update after the other's steps. They stand in for cycle boundaries if the work is split.
    turn_starts: list[Reading] = field(default_factory=list)
    steps_seen: int = 0  # the stream's totals at this source's last reading
    updates_seen: int = 0


class Moments:
    """The times at which something happened, in ascending order."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self.first: float | None = None
        self.last: float | None = None

    def note(self, time: float) -> None:
        # Two processes can read the clock in one order and reach the pipe in the other.
        if self.last is None or time > self.last:
            self.times.append(time)
            self.first, self.last = self.times[0], time


class EpisodeTotals(NamedTuple):
    """The totals over all processes, at a moment when an episode had just ended."""

    time: float
    steps: int
    episodes: int
    return_sum: float


class Stream:
    def __init__(self, warmup_steps: int = 0) -> None:
        self.sources: dict[str, Source] = {}
        self.steps = self.updates = 0
        self.stepping, self.updating = Moments(), Moments()  # when each counter moved
        self.warmup_steps_done: float | None = None
        self.longest_pause_sec = 0.0
        self.polled = False  # some process checks meter.running
        self.not_before = -math.inf  # copies side by side are measured once all are warm
        self.episode_totals = [EpisodeTotals(-math.inf, 0, 0, 0.0)]
        self._warmup_steps = warmup_steps
        self._cycle_starts = Moments()
        self._updaters: set[str] = set()  # since the last cycle start

    @property
    def cycle_boundaries(self) -> list[float]:
        """When a cycle of collecting and updating began; with no updates, when steps came."""
        return self._cycle_starts.times if self.updates else self.stepping.times

    def add(self, reading: Reading) -> None:
        source = self.sources.setdefault(reading.source, Source())
        previous = source.readings[-1] if source.readings else Reading(reading.source, 0.0)
        steps, updates = reading.steps - previous.steps, reading.updates - previous.updates
        self.polled = self.polled or reading.polls
        source.readings.append(reading)
        after_updates = self.updates > source.updates_seen or not self.updates
        if (steps and after_updates) or (updates and self.steps > source.steps_seen):
            source.turn_starts.append(reading)
        if updates:
            self._note_move(self.updating, reading.time)
            self.updates += updates
            self._updaters.add(reading.source)
        if steps:
            self._add_steps(reading, steps)
        source.steps_seen, source.updates_seen = self.steps, self.updates
        if (episodes := reading.episodes - previous.episodes) > 0:
            last = self.episode_totals[-1]
            return_sum = last.return_sum + reading.return_sum - previous.return_sum
            time = max(last.time, reading.time)
            self.episode_totals.append(
                EpisodeTotals(time, self.steps, last.episodes + episodes, return_sum)
            )

    def _add_steps(self, reading: Reading, steps: int) -> None:
        self._note_move(self.stepping, reading.time)
        self.steps += steps
        if self.warmup_steps_done is None and self.steps >= self._warmup_steps:
            self.warmup_steps_done = reading.time
        if reading.mark or self._updaters - {reading.source}:
            self._cycle_starts.note(reading.time)
            self._updaters.clear()

    def _note_move(self, counter: Moments, time: float) -> None:
        since = self.stepping.first if counter.last is None else counter.last
        if since is not None:
            self.longest_pause_sec = max(self.longest_pause_sec, time - since)
        counter.note(time)
