"""What a learning curve says about the time to a target, whether or not the run got there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from autotune.records.measurements import Ending, LearningResult

# A run that showed no progress is taken to need this many times as long as it ran.
_MOST_FACTOR = 3.0
# The deviation of an estimate's log, as a share of the log of the factor by which it extrapolates.
_DOUBT = 0.4
# The return that a run ends with is its mean over this last share of the time.
_LATE_SHARE = 0.2
_CLEAR_GAIN_ERRORS, _LEVEL_SHARE = 5, 0.05


@dataclass(frozen=True)
class Estimate:
    log_sec: float
    variance: float  # beyond that between seeds
    is_least: bool = False  # the run showed so little progress that it may need any time more


def time_to(target: float, run: LearningResult) -> float | None:
    """None if it never got there. A run that was made for another target is read off its curve."""
    if run.ending is Ending.REACHED and run.goal.target_return == target:
        return run.seconds
    return next((max(sec, 0.001) for sec, _, level in run.curve if level >= target), None)


def trained_sec(run: LearningResult) -> float:
    return run.trained_sec or run.seconds


def best_return(run: LearningResult) -> float | None:
    return max((level for *_, level in run.curve), default=None)


def late_return(run: LearningResult, until_sec: float = math.inf) -> float | None:
    """The return with which the run ended, or that it had at the given time."""
    end = min(until_sec, trained_sec(run))
    levels = [(sec, level) for sec, _, level in run.curve if sec <= end]
    late = [level for sec, level in levels if sec >= (1 - _LATE_SHARE) * end]
    return fmean(late or [levels[-1][1]]) if levels else None


def seems_to_hang(run: LearningResult) -> bool:
    return run.idle_sec > trained_sec(run) / 2


def has_levelled_off(run: LearningResult) -> bool:
    """True if its return rose clearly in the first half of the run, and hardly in the second."""
    early = [level for sec, _, level in run.curve if sec <= trained_sec(run) / 2]
    gain, best = max(early, default=0.0) - (early or [0.0])[0], best_return(run) or 0.0
    return gain > _CLEAR_GAIN_ERRORS * run.noise and best - max(early) < _LEVEL_SHARE * gain


class UsualCurve:
    """The shape of the curves that reached the target, with time as a share of the time to it.

    Returns seldom rise evenly, so this tells how far along a run is better than a straight line.
    """

    def __init__(self, target: float, runs: Sequence[LearningResult]) -> None:
        self._target = target
        self._reached = [(run, sec) for run in runs if (sec := time_to(target, run))]
        starts = [run.curve[0][2] for run in runs if run.curve]
        # A run whose first episodes end late has already learned something by then.
        self.start = min(sorted(starts)[len(starts) // 4], target) if starts else target

    def share_at(self, level: float | None) -> float:
        """The share of its time to the target after which a run first has this return."""
        if level is None or level <= self.start:
            return 0.0
        straight = (level - self.start) / (self._target - self.start) if level < self._target else 1
        shares = [(time_to(level, run) or sec) / sec for run, sec in self._reached]
        return min(median(shares) if shares else straight, 1.0)

    def level_at(self, share: float) -> float | None:
        """The return that a run has reached by this share of its time. None if it shows nothing."""
        levels = [
            max((level for at, _, level in run.curve if at <= share * sec), default=-math.inf)
            for run, sec in self._reached
        ]
        usual = median(levels) if levels else -math.inf
        return usual if self.start < usual < self._target else None

    def estimate(self, run: LearningResult) -> Estimate:
        """A run that was stopped is a lower bound, and how far it got says how much is missing."""
        if seconds := time_to(self._target, run):
            return Estimate(math.log(seconds), 0.0)
        # Such a run has lagged, so its best return counts for less than one that is usual.
        levels = [own for own in (best_return(run), late_return(run)) if own is not None]
        share = self.share_at(fmean(levels) if levels else None)
        if run.ending is Ending.FINISHED:  # the script ends there, so it would never arrive
            share = 0.0
        log_factor = -math.log(max(0.9 * share, 1 / _MOST_FACTOR))
        log_sec = math.log(trained_sec(run)) + log_factor
        return Estimate(log_sec, (_DOUBT * log_factor) ** 2, 0.9 * share <= 1 / _MOST_FACTOR)
