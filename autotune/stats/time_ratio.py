"""Compares two small sets of times to a target, some of which are known only to be longer.

The estimate is Hodges and Lehmann's, the median of all pairwise ratios, and the interval is the
one that the Mann-Whitney test gives. They assume no distribution: times to a target have long
tails. A run that never got there enters as a range, and each bound takes its less favourable end.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import median

# On each side. With five seeds a 95% interval would span nearly every pair.
_TAIL = 0.05

Time = tuple[float, float]  # the least and the most that it can be


@dataclass(frozen=True)
class TimeRatio:
    """A finalist's time over the baseline's. Both ranges may run from 0 and up to infinity."""

    estimate: tuple[float, float]  # one value twice, unless unfinished runs leave it open
    interval: tuple[float, float]  # of 90%


# Until both sides have a run, the ratio may be anything.
UNKNOWN_RATIO = TimeRatio((0, math.inf), (0, math.inf))


def time_ratio(finalist: Sequence[Time], baseline: Sequence[Time], looks: int = 1) -> TimeRatio:
    """``looks`` is the number of tests that have had a chance of a gain, which they share."""
    pairs = [(first, second) for first in finalist for second in baseline]
    least = sorted(0.0 if math.isinf(b) else a / b for (a, _), (_, b) in pairs)
    most = sorted(a / b if b and a < math.inf else math.inf for (_, a), (b, _) in pairs)
    rank = _critical_rank(len(finalist), len(baseline), looks)
    interval = (least[rank - 1], most[-rank]) if rank else (0.0, math.inf)
    return TimeRatio((median(least), median(most)), interval)


def tolerance(m: int, n: int, looks: int = 1) -> float:
    """The share of the pairs that may go the wrong way before the interval includes 1.

    It does not always grow with the seeds: 4 and 3 need every pair to agree, as 3 and 3 do.
    """
    return (_critical_rank(m, n, looks) - 0.5) / (m * n)


@cache
def _critical_rank(m: int, n: int, looks: int) -> int:
    """How many values of U lie within the tail. 0 where there are too few seeds for any."""
    # Counts of orderings by U: the coefficients of the Gaussian binomial, built factor by factor.
    counts = [1] + [0] * (m * n)
    for i in range(1, m + 1):
        for u in range(m * n, n + i - 1, -1):
            counts[u] -= counts[u - n - i]
        for u in range(i, m * n + 1):
            counts[u] += counts[u - i]
    rank, within = 0, counts[0]
    while within <= _TAIL / looks * math.comb(m + n, m):
        rank += 1
        within += counts[rank]
    return rank
