"""Follows the mean return of a trainer's evaluations, in place of a smoothed training return."""

from itertools import pairwise
from statistics import fmean, median

from autotune.agent.protocol import Reading
from autotune.execution.measuring.smoothed_return import Point
from autotune.execution.measuring.stream import Stream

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
