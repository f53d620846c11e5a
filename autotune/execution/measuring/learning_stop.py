"""Ends a learning run once its smoothed return reaches the target, or its time is up."""

import math
from dataclasses import replace

from autotune.agent.protocol import Reading
from autotune.execution.measuring.smoothed_return import Point, SmoothedReturn
from autotune.execution.measuring.stop_condition import StopCondition
from autotune.execution.tasks import LearningTask
from autotune.records import SMOOTHING, Ending, Failure, LearningResult, Span
from autotune.targets.target import Counting

# The stored curve gets a point whenever the run's length has grown by this factor.
_CURVE_STRIDE = 1.02


class LearningStop(StopCondition[LearningTask]):
    def __init__(
        self, task: LearningTask, counting: Counting, longest_pause_sec: float, now: float
    ) -> None:
        super().__init__(task, counting, longest_pause_sec, now)
        self._goal, self._start = replace(task.goal, smoothing=SMOOTHING), now
        self._ending, self._end = Ending.FAILED, now
        self._returns = SmoothedReturn(self.stream, self._goal.episodes)
        self._reached: Point | None = None

    def _take(self, reading: Reading) -> None:
        """Smooths the returns up to the first point at which the target is met."""
        super()._take(reading)
        if self._returns.stream is not self.stream:  # a meter has taken the probe's place
            self._returns, self._reached = SmoothedReturn(self.stream, self._goal.episodes), None
        target = self._goal.target_return
        point = None if self._reached else self._returns.add(reading)
        if point and target is not None and point.mean >= target:
            self._reached = point

    def check(self, now: float) -> Span | Failure | None:
        began, goal = self.stream.stepping.first, self._goal
        self._end = now
        if began is None:
            return self._stall(now, expects_updates=False)
        if self._reached:
            return self._ended(Ending.REACHED, began)
        silent = not self.stream.episodes
        if silent and now - began >= (goal.returns_within_sec or math.inf):
            return self._ended(Ending.NO_RETURNS, began)
        if now - began >= goal.limit_sec:
            return self._ended(Ending.TIME_UP, began)
        return self._stall(now, expects_updates=False)  # filling a buffer may take very long

    def check_at_exit(self) -> Span | Failure:
        began = self.stream.stepping.first
        if began is None:
            return self._no_steps()
        if self._reached:
            return self._ended(Ending.REACHED, began)
        silent = self._goal.returns_within_sec and not self.stream.episodes
        return self._ended(Ending.NO_RETURNS if silent else Ending.FINISHED, began)

    def result(self) -> LearningResult:
        stream, began = self.stream, self.stream.stepping.first
        if began is None:
            return LearningResult(self._goal, self._ending, 0.0, 0, 0)
        last = self._reached or stream
        return LearningResult(
            goal=self._goal,
            ending=self._ending,
            seconds=round(max(self._end - began, 0.001), 3),
            steps=last.steps,
            episodes=last.episodes,
            startup_sec=round(began - self._start, 3),
            curve=self._curve(began),
            noise=self._returns.noise(),
        )

    def _ended(self, ending: Ending, began: float) -> Span:
        self._ending = ending
        self._end = max(self._reached.time, began) if self._reached else self._end
        return Span(began, self._end)

    def _curve(self, began: float) -> tuple[tuple[float, int, float], ...]:
        curve: list[tuple[float, int, float]] = []
        for point in self._returns.points:
            seconds = round(max(point.time - began, 0.0), 3)
            is_last = point is self._returns.points[-1]
            if not curve or seconds > _CURVE_STRIDE * curve[-1][0] or is_last:
                curve.append((seconds, point.steps, point.mean))
        return tuple(curve)
