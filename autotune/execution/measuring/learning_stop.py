"""Ends a learning run once its smoothed return reaches the target, or its time is up."""

import math
from bisect import bisect_right
from dataclasses import replace
from itertools import pairwise
from statistics import fmean, median

from autotune.execution.measuring.stop_condition import StopCondition
from autotune.execution.measuring.stream import EpisodeTotals
from autotune.execution.tasks import LearningTask
from autotune.records import SMOOTHING, Ending, Failure, LearningResult, Span
from autotune.targets.target import Counting

# The stored curve gets a point whenever the run's length has grown by this factor.
_CURVE_STRIDE = 1.02
_SPACED_MEANS = 12


class LearningStop(StopCondition[LearningTask]):
    def __init__(
        self, task: LearningTask, counting: Counting, longest_pause_sec: float, now: float
    ) -> None:
        super().__init__(task, counting, longest_pause_sec, now)
        self._goal, self._start = replace(task.goal, smoothing=SMOOTHING), now
        self._ending, self._end = Ending.FAILED, now
        self._followed = self.stream
        self._unread = 1  # an index into the stream's episode totals
        self._points: list[tuple[EpisodeTotals, float]] = []  # with the smoothed return

    def check(self, now: float) -> Span | Failure | None:
        began, goal = self.stream.stepping.first, self._goal
        self._end = now
        if began is None:
            return self._stall(now, expects_updates=False)
        if self._has_reached():
            return self._ended(Ending.REACHED, began)
        silent = not self.stream.episode_totals[-1].episodes
        if silent and now - began >= (goal.returns_within_sec or math.inf):
            return self._ended(Ending.NO_RETURNS, began)
        if now - began >= goal.limit_sec:
            return self._ended(Ending.TIME_UP, began)
        return self._stall(now, expects_updates=False)  # filling a buffer may take very long

    def check_at_exit(self) -> Span | Failure:
        began = self.stream.stepping.first
        if began is None:
            return self._no_steps()
        if self._has_reached():
            return self._ended(Ending.REACHED, began)
        silent = self._goal.returns_within_sec and not self.stream.episode_totals[-1].episodes
        return self._ended(Ending.NO_RETURNS if silent else Ending.FINISHED, began)

    def result(self) -> LearningResult:
        stream, began = self.stream, self.stream.stepping.first
        if began is None:
            return LearningResult(self._goal, self._ending, 0.0, 0, 0)
        reached = self._ending is Ending.REACHED
        last = self._points[-1][0] if reached else stream.episode_totals[-1]
        return LearningResult(
            goal=self._goal,
            ending=self._ending,
            seconds=round(max(self._end - began, 0.001), 3),
            steps=last.steps if reached else stream.steps,
            episodes=last.episodes,
            startup_sec=round(began - self._start, 3),
            curve=self._curve(began),
            noise=self._noise(),
        )

    def _ended(self, ending: Ending, began: float) -> Span:
        self._ending = ending
        return Span(began, self._end)

    def _has_reached(self) -> bool:
        """Takes in the new episodes, up to the first at which the target is met."""
        if self._followed is not self.stream:  # a meter has taken the probe's place
            self._followed, self._unread, self._points = self.stream, 1, []
        totals, target = self.stream.episode_totals, self._goal.target_return
        for latest in totals[self._unread :]:
            self._unread += 1
            start = latest.episodes - self._goal.episodes
            if start >= 0:
                earlier = totals[bisect_right(totals, start, key=lambda at: at.episodes) - 1]
                self._points.append((latest, _mean_between(earlier, latest)))
                if target is not None and self._points[-1][1] >= target:
                    self._end = latest.time
                    return True
        return False

    def _noise(self) -> float:
        if self._goal.episodes > 1:
            return _episode_noise(self.stream.episode_totals) / math.sqrt(self._goal.episodes)
        # Neighbouring prints of a running mean share most of their episodes.
        spaced = [mean for _, mean in self._points[:: len(self._points) // _SPACED_MEANS + 1]]
        steps = [abs(later - earlier) for earlier, later in pairwise(spaced)]
        # The median difference is about one deviation. With few, it mostly shows the learning.
        return median(steps) if len(steps) >= _SPACED_MEANS / 2 else min(steps, default=0.0) / 2

    def _curve(self, began: float) -> tuple[tuple[float, int, float], ...]:
        curve: list[tuple[float, int, float]] = []
        for at, smoothed in self._points:
            seconds = round(max(at.time - began, 0.0), 3)
            if not curve or seconds > _CURVE_STRIDE * curve[-1][0] or at is self._points[-1][0]:
                curve.append((seconds, at.steps, smoothed))
        return tuple(curve)


def _mean_between(earlier: EpisodeTotals, later: EpisodeTotals) -> float:
    """Rounded, or a difference of sums could fall just short of a target that every episode met."""
    mean = (later.return_sum - earlier.return_sum) / (later.episodes - earlier.episodes)
    return float(f"{mean:.7g}")


def _episode_noise(totals: list[EpisodeTotals]) -> float:
    """The deviation of one return. It comes from successive differences, which ignore a trend."""
    groups = [(_mean_between(a, b), b.episodes - a.episodes) for a, b in pairwise(totals)]
    squares = [(x - y) * (x - y) / (1 / m + 1 / n) for (x, m), (y, n) in pairwise(groups)]
    return math.sqrt(fmean(squares)) if squares else 0.0
