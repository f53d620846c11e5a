"""Ends a learning run once its smoothed return reaches the target, or its time is up."""

import math
from dataclasses import replace
from itertools import pairwise
from statistics import median

from autotune.agent.protocol import Reading
from autotune.launch.target import Counting
from autotune.records.measurements import SMOOTHING, Ending, Failure, LearningResult, Span
from autotune.runner.measuring.returns import EvaluationReturn, Point, SmoothedReturn
from autotune.runner.measuring.stop_condition import StopCondition
from autotune.runner.tasks import LearningTask

# The stored curve gets a point whenever the run's length has grown by this factor.
_CURVE_STRIDE = 1.02
# A run for speed alone only guides a model, so it gets this share of a speed trial's time.
_SPEED_SHARE = 0.2
_LEAST_SEC = 0.001


class LearningStop(StopCondition[LearningTask]):
    def __init__(
        self, task: LearningTask, counting: Counting, longest_pause_sec: float, now: float
    ) -> None:
        super().__init__(task, counting, longest_pause_sec, now)
        self._goal, self._start = replace(task.goal, smoothing=SMOOTHING), now
        self._ending, self._end = Ending.FAILED, now
        self._returns = self._new_returns()
        self._reached: Point | None = None

    def _new_returns(self) -> SmoothedReturn | EvaluationReturn:
        if self._goal.returns == "evaluation":
            return EvaluationReturn(self.stream)
        return SmoothedReturn(self.stream, self._goal.episodes)

    def _take(self, reading: Reading) -> None:
        super()._take(reading)
        if self._returns.stream is not self.stream:  # a meter has taken the probe's place
            self._returns, self._reached = self._new_returns(), None
        target = self._goal.target_return
        ends_there = self._reached and self._goal.past_target == 1
        point = None if ends_there else self._returns.add(reading)
        if point and not self._reached and target is not None and point.mean >= target:
            self._reached = point

    def check(self, now: float) -> Span | Failure | None:
        began, goal = self.stream.stepping.first, self._goal
        self._end = now
        if began is None:
            return self._stall(now, expects_updates=False)
        if self._reached:
            due_sec = (goal.past_target or math.inf) * max(self._reached.time - began, _LEAST_SEC)
            due_sec = min(due_sec, goal.limit_sec, goal.past_target_limit_sec or math.inf)
            if goal.past_target == 1 or now - began >= due_sec:
                return self._ended(Ending.REACHED, began)
            return self._stall(now, expects_updates=False)
        silent = not self._returns.episodes
        if silent and now - began >= (goal.returns_within_sec or math.inf):
            return self._ended(Ending.NO_RETURNS, began)
        if now - began >= goal.limit_sec or self._is_behind(now - began) or self._has_speed(now):
            return self._ended(Ending.TIME_UP, began)
        return self._stall(now, expects_updates=False)  # filling a buffer may take very long

    def check_at_exit(self) -> Span | Failure:
        began = self.stream.stepping.first
        if began is None:
            return self._no_steps()
        if self._reached:
            return self._ended(Ending.REACHED, began)
        silent = self._goal.returns_within_sec and not self._returns.episodes
        return self._ended(Ending.NO_RETURNS if silent else Ending.FINISHED, began)

    def result(self) -> LearningResult:
        stream, began = self.stream, self.stream.stepping.first
        if began is None:
            return LearningResult(self._goal, self._ending, 0.0, 0, 0)
        last, trained_sec = self._reached or stream, round(max(self._end - began, _LEAST_SEC), 3)
        seconds, went_on = trained_sec, False
        if self._reached and self._ending is Ending.REACHED:
            seconds = round(max(self._reached.time - began, _LEAST_SEC), 3)
            went_on = self._goal.past_target != 1
        moved = (counter.last or began for counter in (stream.stepping, stream.updating))
        return LearningResult(
            goal=self._goal,
            ending=self._ending,
            seconds=seconds,
            steps=last.steps,
            episodes=(self._reached or self._returns).episodes,
            startup_sec=round(began - self._start, 3),
            curve=self._curve(began),
            noise=self._returns.noise(),
            trained_sec=trained_sec if went_on else None,
            idle_sec=round(max(self._end - max(moved), 0.0), 3),
            cycle_sec=self._cycle_sec(),
            episode_steps=self._episode_steps(),
        )

    def _episode_steps(self) -> float | None:
        if self._goal.returns == "evaluation" or not (points := self._returns.points):
            return None
        last = self._reached or points[-1]
        earlier = (p for p in reversed(points) if p.episodes <= last.episodes - self._goal.episodes)
        first = next(earlier, Point(0.0, 0, 0, 0.0))
        episodes = last.episodes - first.episodes
        # Printed means come with no count of episodes.
        is_counted = episodes > 0 and self.counting is not Counting.OUTPUT
        return round((last.steps - first.steps) / episodes, 1) if is_counted else None

    def _cycle_sec(self) -> float | None:
        """The first cycle counts only if it is the only one, since it may fill a replay buffer."""
        stream = self.stream
        if not (stream.updates and (starts := stream.cycle_starts.training_times)):
            return None
        starts = starts if len(starts) > 1 else [stream.stepping.training_times[0], *starts]
        between_sec = median(later - earlier for earlier, later in pairwise(starts))
        # Of short cycles, only some boundaries are published.
        marks = ([r.cycles for r in own.readings if r.mark] for own in stream.sources.values())
        counts = [later - earlier for own in marks for earlier, later in pairwise(own)]
        return round(between_sec / max(median(counts or [1]), 1), 6)

    def _is_behind(self, seconds: float) -> bool:
        due = [level for by_sec, level in self._goal.milestones if seconds >= by_sec]
        return bool(due) and not any(point.mean >= max(due) for point in self._returns.points)

    def _has_speed(self, now: float) -> bool:
        """True once a run for speed alone has made a whole cycle of collecting and updating.

        The first does not count, since it may fill a replay buffer.
        """
        first_update, cycles = self.stream.updating.first, len(self.stream.cycle_boundaries)
        if not self._goal.speed_only or first_update is None or cycles < 2:
            return False
        timing = self._task.timing
        return now - first_update >= _SPEED_SHARE * (timing.warmup_sec + timing.duration_sec)

    def _ended(self, ending: Ending, began: float) -> Span:
        self._ending = ending
        if self._reached and self._goal.past_target == 1:
            self._end = max(self._reached.time, began)
        return Span(began, self._end)

    def _curve(self, began: float) -> tuple[tuple[float, int, float], ...]:
        curve: list[tuple[float, int, float]] = []
        for point in self._returns.points:
            seconds = round(max(point.time - began, 0.0), 3)
            is_last = point is self._returns.points[-1]
            if not curve or seconds > _CURVE_STRIDE * curve[-1][0] or is_last:
                curve.append((seconds, point.steps, point.mean))
        return tuple(curve)
