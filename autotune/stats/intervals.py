"""Intervals for scores and speed-ups. Their noise is relative, so these work on logarithms."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

Floats = NDArray[np.float64]

ALPHA = 0.05
# Confirmation checks the interval after these numbers of rounds, and may stop at each. Every check
# is another chance of a false gain, so the interval is corrected for all of them.
CHECK_ROUNDS = (3, 5, 8)
MIN_ROUNDS = CHECK_ROUNDS[0]
# Very steady runs can prove a difference that is no more than the meter's own bias.
_LEAST_GAIN = 1.02


@dataclass(frozen=True)
class Speedup:
    ratio: float
    low: float
    high: float
    rounds: int  # 0 for one that was timed call by call, which has no interval

    @property
    def is_gain(self) -> bool:
        return self.low > 1 and self.ratio >= _LEAST_GAIN


def geometric_mean(values: Sequence[float]) -> tuple[float, tuple[float, float] | None]:
    """The geometric mean, and its 95% interval where there are several runs."""
    if len(values) == 1:
        return values[0], None
    logs = [math.log(value) for value in values]
    half_width = _quantile(len(logs) - 1, ALPHA) * math.sqrt(_variance(logs) / len(logs))
    mean = fmean(logs)
    return math.exp(mean), (math.exp(mean - half_width), math.exp(mean + half_width))


def speedups(
    log_ratios: Mapping[int, Sequence[float]], rounds: Mapping[int, Sequence[int]] | None = None
) -> dict[int, Speedup]:
    """From each finalist's log-ratios to the baseline, one per round, with joint 95% intervals.

    ``rounds`` numbers each finalist's rounds. By default, all of them began in the same round.

    Three rounds say little about one finalist's noise, so the variance is pooled over finalists.
    One that is noisier than the pool keeps its own. But the finalists share the baseline's runs,
    and pooling tells nothing more about the noise in those. So no interval is narrower than that
    of the finalists' mean, which has the degrees of freedom of one finalist.
    """
    enough = {trial: logs for trial, logs in log_ratios.items() if len(logs) >= MIN_ROUNDS}
    if not enough:
        return {}
    by_round = {
        trial: dict(zip(rounds[trial] if rounds else range(len(logs)), logs, strict=True))
        for trial, logs in enough.items()
    }
    squares, freedom = pooled_squares(enough.values())
    alpha = ALPHA / len(CHECK_ROUNDS)
    quantile = _quantile(freedom, alpha / len(log_ratios))
    result = {}
    for trial, logs in enough.items():
        trial_rounds = by_round[trial].keys()
        beside = [other for other in by_round.values() if trial_rounds <= other.keys()]
        means = [fmean(other[round_] for other in beside) for round_ in trial_rounds]
        pooled_bound = quantile * math.sqrt(max(_variance(logs), squares / freedom))
        shared_bound = _quantile(len(logs) - 1, alpha) * math.sqrt(_variance(means))
        mean, half_width = fmean(logs), max(pooled_bound, shared_bound) / math.sqrt(len(logs))
        ratio, low, high = (math.exp(mean + side * half_width) for side in (0, -1, 1))
        result[trial] = Speedup(ratio, low, high, len(logs))
    return result


def ratio_interval(ratio: float, variances: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Welch's 95% interval, from a log-ratio's variances and their degrees of freedom."""
    total = sum(variance for variance, _ in variances)
    freedom = total**2 / max(sum(variance**2 / count for variance, count in variances), 1e-12)
    factor = math.exp(_quantile(math.floor(freedom), ALPHA) * math.sqrt(total))
    return ratio / factor, ratio * factor


def means_differ(
    earlier: Sequence[float],
    later: Sequence[float],
    others: Iterable[Sequence[float]],
    alpha: float,
) -> bool:
    """Student's test of two groups of runs. ``others`` are further groups that show the noise.

    Half of ``alpha`` goes to a test on the two groups alone, in case the others are noisier. The
    later runs follow each other and may share one slow spell, so they count as two at most.
    """
    squares, freedom = pooled_squares([earlier, later])
    if not freedom:
        return False
    all_squares, all_freedom = pooled_squares([earlier, later, *others])
    variance, pooled = squares / freedom, all_squares / all_freedom
    bound = min(
        _quantile(freedom, alpha / 2) * math.sqrt(variance),
        _quantile(all_freedom, alpha / 2) * math.sqrt(max(variance, pooled)),
    )
    spread = math.sqrt(1 / len(earlier) + 1 / min(len(later), 2))
    return abs(fmean(later) - fmean(earlier)) > bound * spread


def pooled_squares(groups: Iterable[Sequence[float]]) -> tuple[float, int]:
    """The squared deviations from each group's own mean, summed, and their degrees of freedom."""
    repeated = [group for group in groups if len(group) > 1]
    squares = sum((len(group) - 1) * _variance(group) for group in repeated)
    return squares, sum(len(group) - 1 for group in repeated)


def expected_excess(mean: Floats, deviation: Floats) -> Floats:
    """The expectation of max(x, 0), for a normal x."""
    deviation = np.maximum(deviation, 1e-9)
    z = mean / deviation
    density = np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    return np.asarray(np.maximum(deviation * (z * ndtr(z) + density), 0))


def _variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


def _quantile(freedom: int, alpha: float) -> float:
    """Of Student's t, two-sided."""
    return float(stdtrit(freedom, 1 - alpha / 2))
