"""Follows a run's returns: the smoothed one of training, and the means of its evaluations.

Each process chooses its own episodes fairly (see ``agent/episodes.py``). Between processes the same
bias arises again, since those with short episodes report first. So their reports are also taken in
the order in which their episodes started.
"""

import heapq
import math
from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from autotune.agent.episodes import PATIENCE_EPISODES
from autotune.agent.protocol import Reading
from autotune.runner.measuring.stream import Stream

_SPACED_MEANS = 12
# A process is no longer waited for once the others have stepped for this long without it.
_GONE_SEC, _GONE_PAUSES = 1.0, 2


class Point(NamedTuple):
    """A smoothed return, with the run's totals at that time."""

    time: float
    steps: int
    episodes: int
    mean: float


class _Totals(NamedTuple):
    episodes: int
    return_sum: float


@dataclass
class _Process:
    started: float  # when the episodes that it will report next began, at the earliest
    series: float = 0
    totals: _Totals = _Totals(0, 0.0)  # noqa: RUF009
    window: int = 1
    steps: int = 0
    stepped_at: float = -math.inf


class SmoothedReturn:
    def __init__(self, stream: Stream, least_episodes: int) -> None:
        self.stream, self._least_episodes = stream, least_episodes
        self._processes: dict[str, _Process] = {}
        self._restart()

    @property
    def episodes(self) -> int:
        return self.stream.episodes

    def _restart(self) -> None:
        self.points: list[Point] = []
        self._window = self._least_episodes
        self._waiting: list[tuple[float, int, float]] = []  # a heap of starts, episodes and sums
        self._totals = [_Totals(0, 0.0)]

    def add(self, reading: Reading) -> Point | None:
        """Returns a new smoothed return, if the reading gives one."""
        self._queue(reading)
        if not self._waiting:
            return None
        playing = self._playing()
        horizon = min((process.started for process in playing), default=math.inf)
        waiting, totals, known = self._waiting, self._totals, len(self._totals)
        while waiting and (
            waiting[0][0] < horizon or len(waiting) > PATIENCE_EPISODES * len(playing)
        ):
            _, episodes, return_sum = heapq.heappop(waiting)
            last = totals[-1]
            totals.append(_Totals(last.episodes + episodes, last.return_sum + return_sum))
        self._window = max(self._least_episodes, sum(process.window for process in playing))
        start = totals[-1].episodes - self._window
        if len(totals) == known or start < 0:
            return None
        earlier = totals[bisect_right(totals, start, key=lambda at: at.episodes) - 1]
        time = max([reading.time, *(point.time for point in self.points[-1:])])
        mean = _mean_between(earlier, totals[-1])
        self.points.append(Point(time, self.stream.steps, self.stream.episodes, mean))
        return self.points[-1]

    def lag_steps(self) -> int:
        """How many env steps ago the episodes in the latest smoothed return were half played.

        They ended over a stretch of the run, and each took as long as one episode of every env.
        """
        if not self.points:
            return 0
        last = self.points[-1]
        earlier = (
            p.steps for p in reversed(self.points) if p.episodes <= last.episodes - self._window
        )
        envs = sum(process.window for process in self._processes.values())
        return round((last.steps - next(earlier, 0)) * (1 + min(envs / self._window, 1)) / 2)

    def noise(self) -> float:
        """The standard error of a smoothed return."""
        if self._least_episodes > 1:
            return _episode_noise(self._totals) / math.sqrt(self._window)
        # Neighbouring prints of a running mean share most of their episodes.
        spaced = [point.mean for point in self.points[:: len(self.points) // _SPACED_MEANS + 1]]
        steps = [abs(later - earlier) for earlier, later in pairwise(spaced)]
        # The median difference is about one deviation. With few, it mostly shows the learning.
        return median(steps) if len(steps) >= _SPACED_MEANS / 2 else min(steps, default=0.0) / 2

    def _queue(self, reading: Reading) -> None:
        if not reading.steps and not reading.episodes and reading.source not in self._processes:
            return
        process = self._processes.setdefault(reading.source, _Process(-math.inf))
        totals = (0, reading.episodes, reading.return_sum, 1)
        series, episodes, return_sum, window = reading.smoothing or totals
        if process.started == -math.inf and len(self._totals) > 1:  # it has joined late
            process.started = reading.time
        if (
            series != process.series
        ):  # the returns so far were of lives, evaluations or a first wave
            process.series, process.totals = series, _Totals(0, 0.0)
            self._restart()
        if reading.steps > process.steps:
            process.stepped_at = reading.time
        process.steps, process.window = reading.steps, max(int(window), 1)
        if (new := int(episodes) - process.totals.episodes) > 0:
            gain = return_sum - process.totals.return_sum
            heapq.heappush(self._waiting, (process.started, new, gain))
            process.started, process.totals = reading.time, _Totals(int(episodes), return_sum)

    def _playing(self) -> list[_Process]:
        """The processes whose next episodes are worth waiting for."""
        gone_sec = max(_GONE_SEC, _GONE_PAUSES * self.stream.longest_pause_sec)
        since = (self.stream.stepping.last or 0.0) - gone_sec
        stepping = [process for process in self._processes.values() if process.stepped_at >= since]
        # In some trainers, one process reports the episodes that others play.
        if self.stream.episodes and not any(
            self.stream.sources[name].readings[-1].episodes
            for name, process in self._processes.items()
            if process.steps
        ):
            return []
        return stepping


def _mean_between(earlier: _Totals, later: _Totals) -> float:
    """Rounded, or a difference of sums could fall just short of a target that every episode met."""
    mean = (later.return_sum - earlier.return_sum) / (later.episodes - earlier.episodes)
    return float(f"{mean:.7g}")


def _episode_noise(totals: list[_Totals]) -> float:
    """The deviation of one return. It comes from successive differences, which ignore a trend."""
    groups = [(_mean_between(a, b), b.episodes - a.episodes) for a, b in pairwise(totals)]
    squares = [(x - y) * (x - y) / (1 / m + 1 / n) for (x, m), (y, n) in pairwise(groups)]
    return math.sqrt(fmean(squares)) if squares else 0.0


# With fewer evaluations, the differences between them mostly show the learning.
_LEAST_DIFFERENCES = 6


class EvaluationReturn:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.points: list[Point] = []
        self.episodes = 0  # of all evaluations so far
        self._numbers: dict[str, float] = {}  # of each process's latest evaluation
        self._errors: list[float] = []  # of the evaluations that had several episodes

    def add(self, reading: Reading) -> Point | None:
        """Returns the mean of an evaluation, if the reading has a new one."""
        number, episodes, mean, error = reading.evaluation or (0, 0, 0.0, 0.0)
        if number <= self._numbers.get(reading.source, 0):
            return None
        self._numbers[reading.source] = number
        self.episodes += int(episodes)
        if episodes > 1:
            self._errors.append(error)
        time = max([reading.time, *(point.time for point in self.points[-1:])])
        self.points.append(Point(time, self.stream.steps, self.episodes, mean))
        return self.points[-1]

    def noise(self) -> float:
        """The standard error of an evaluation's mean."""
        if self._errors:
            return fmean(self._errors)
        steps = [abs(later.mean - earlier.mean) for earlier, later in pairwise(self.points)]
        return median(steps) if len(steps) >= _LEAST_DIFFERENCES else min(steps, default=0.0) / 2
