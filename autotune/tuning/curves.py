"""Reads levels and times off learning curves."""

import math
from dataclasses import dataclass
from statistics import fmean

from autotune.records.measurements import Ending, LearningResult

# A level is the mean over this last share of the env steps so far, or over the second share at the
# end of a whole run, where the return has usually stopped rising.
_SHARE, _FINAL_SHARE = 0.3, 0.1
_START_SHARE = 0.05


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
