"""Reads levels and times off learning curves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from autotune.records.measurements import Ending, LearningResult

# A level is the mean over this last share of the env steps so far, or over the second share at the
# end of a whole run, where the return has usually stopped rising.
_SHARE, _FINAL_SHARE = 0.3, 0.1
_START_SHARE = 0.05
# Two runs of one task may differ by a share of what they have learned so far, a share of what a
# whole run learns, and a number of standard errors.
_SEEDS_APART, _LEAST_APART, _ERRORS_APART = 0.5, 0.02, 3


@dataclass(frozen=True)
class Level:
    mean: float
    error: float  # from the noise of the episodes alone, and not of the seed


@dataclass(frozen=True)
class Returns:
    """One run's mean returns, at the env steps at which their episodes were played."""

    steps: tuple[float, ...]
    means: tuple[float, ...]
    noise: float  # of one mean
    window_steps: float  # that one mean covers

    @classmethod
    def of(cls, run: LearningResult, by_evaluation: bool = False) -> "Returns":
        curve, noise, lag = run.curve, run.noise, run.lag_steps
        if by_evaluation and run.goal.returns == "training":
            curve, noise, lag = run.evaluations, run.evaluation_noise, 0
        # The first means cover all of the run so far, and so lag by half of it.
        steps = tuple(at - min(lag, at / 2) for _, at, _ in curve)
        return cls(steps, tuple(mean for *_, mean in curve), noise, 2 * lag)

    @property
    def end(self) -> float:
        return self.steps[-1]

    @property
    def start(self) -> float:
        """The return before any learning. A quick learner has left it by its second point."""
        return min(self.means[0], self.level(_START_SHARE * self.end, share=1).mean)

    @property
    def final(self) -> Level:
        return self.level(self.end, _FINAL_SHARE)

    def over_last(self, steps: float) -> Level:
        """At the end of a whole run, over at least so many env steps."""
        return self.level(
            self.end, max((steps - self.window_steps) / max(self.end, 1), _FINAL_SHARE)
        )

    def count_until(self, steps: float) -> int:
        return sum(at <= steps for at in self.steps)

    def level(self, steps: float, share: float = _SHARE) -> Level:
        """Over the last ``share`` of the run up to ``steps``, or else at the last point before."""
        last = max(self.count_until(steps), 1)
        first = min(self.count_until((1 - share) * steps), last - 1)
        windows = share * steps / self.window_steps if self.window_steps else math.inf
        independent = max(min(last - first, windows), 1)
        return Level(fmean(self.means[first:last]), self.noise / math.sqrt(independent))


def arrival(target: float, run: LearningResult) -> tuple[float, int] | None:
    """The seconds and env steps at which the run first reached the target, if it did."""
    if run.goal.target_return == target and run.ending is Ending.REACHED:
        return run.seconds, run.steps
    return next(((max(sec, 0.001), at) for sec, at, mean in run.curve if mean >= target), None)


def trained_sec(run: LearningResult) -> float:
    return run.trained_sec or run.seconds


def best_return(run: LearningResult) -> float | None:
    return max((mean for *_, mean in run.curve), default=None)


def mean_of(levels: Sequence[Level]) -> float:
    return fmean(level.mean for level in levels)


def error_of(levels: Sequence[Level]) -> float:
    """Of their mean."""
    return math.hypot(*(level.error for level in levels)) / len(levels)


def misfit(log: LearningResult, runs: Sequence[LearningResult]) -> tuple[float, float] | None:
    """The early return in a log of the user's and in these runs, if they are not of one task."""
    for by_evaluation in (False, True):
        logged = Returns.of(log, by_evaluation)
        here = [r for run in runs if (r := Returns.of(run, by_evaluation)).steps]
        if not (logged.steps and here):
            continue
        steps = max(returns.end for returns in here)
        if not logged.count_until(steps):
            continue
        here = [returns for returns in here if returns.end == steps]
        level, seen = logged.level(steps, share=1), here[0].level(steps, share=1)
        rise = max(abs(level.mean - logged.start), abs(seen.mean - here[0].start))
        slack = _SEEDS_APART * rise + _LEAST_APART * abs(logged.final.mean - logged.start)
        slack += _ERRORS_APART * math.hypot(level.error, seen.error)
        return (level.mean, seen.mean) if abs(level.mean - seen.mean) > slack else None
    return None
