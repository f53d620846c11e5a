"""Intervals for rates and speed-ups. Noise in a rate is relative, so both work on logarithms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from scipy.special import stdtrit

ALPHA = 0.05
# The counts of rounds at which confirmation looks at the interval and may stop. Each look is
# another chance of a false gain, and the interval allows for all of them.
LOOKS = (3, 5, 8)
MIN_ROUNDS = LOOKS[0]
# Very steady runs can prove a difference that is no more than the meter's own bias.
_LEAST_GAIN = 1.02


@dataclass(frozen=True)
class Speedup:
    ratio: float
    low: float
    high: float
    rounds: int

    @property
    def is_gain(self) -> bool:
        return self.low > 1 and self.ratio >= _LEAST_GAIN


def mean_rate(rates: Sequence[float]) -> tuple[float, tuple[float, float] | None]:
    """The geometric mean, and its 95% interval where there are several runs."""
    if len(rates) == 1:
        return rates[0], None
    logs = [math.log(rate) for rate in rates]
    half_width = _quantile(len(logs) - 1, ALPHA) * math.sqrt(_variance(logs) / len(logs))
    mean = fmean(logs)
    return math.exp(mean), (math.exp(mean - half_width), math.exp(mean + half_width))


def speedups(log_ratios: Mapping[int, Sequence[float]]) -> dict[int, Speedup]:
    """From each finalist's log-ratios to the baseline, one per round, with joint 95% intervals.

    Three rounds say little about one finalist's noise, so the variance is pooled over finalists.
    One that is noisier than the pool keeps its own.
    """
    enough = {trial: logs for trial, logs in log_ratios.items() if len(logs) >= MIN_ROUNDS}
    if not enough:
        return {}
    freedom = sum(len(logs) - 1 for logs in enough.values())
    pooled = sum((len(logs) - 1) * _variance(logs) for logs in enough.values()) / freedom
    quantile = _quantile(freedom, ALPHA / (len(log_ratios) * len(LOOKS)))
    result = {}
    for trial, logs in enough.items():
        mean = fmean(logs)
        half_width = quantile * math.sqrt(max(_variance(logs), pooled) / len(logs))
        ratio, low, high = (math.exp(mean + side * half_width) for side in (0, -1, 1))
        result[trial] = Speedup(ratio, low, high, len(logs))
    return result


def _variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


def _quantile(freedom: int, alpha: float) -> float:
    """Of Student's t, two-sided."""
    return float(stdtrit(freedom, 1 - alpha / 2))
