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
_LEAST_QUANTILE = 2 / 3  # of a finalist's runs, which must win in a precedence test

Time = tuple[float, float]  # the least and the most that it can be


@dataclass(frozen=True)
class TimeRatio:
    """A finalist's time over the baseline's. Both ranges may run from 0 and up to infinity."""

    estimate: tuple[float, float]  # one value twice, unless unfinished runs leave it open
    interval: tuple[float, float]  # of 90%


# Until both sides have a run, the ratio may be anything.
UNKNOWN_RATIO = TimeRatio((0, math.inf), (0, math.inf))


def time_ratio(own: Sequence[Time], baseline: Sequence[Time]) -> TimeRatio:
    """The baseline's least times must be finite."""
    pairs = [(mine, theirs) for mine in own for theirs in baseline]
    least = sorted(0.0 if math.isinf(b) else a / b for (a, _), (_, b) in pairs)
    most = sorted(a / b if b else math.inf for (_, a), (b, _) in pairs)
    rank = _critical_rank(len(own), len(baseline))
    interval = (least[rank - 1], most[-rank]) if rank else (0.0, math.inf)
    return TimeRatio((median(least), median(most)), interval)


def quantile_ratio(own: Sequence[Time], baseline: Sequence[Time]) -> TimeRatio:
    """The same estimate, with an interval that the slowest of ``own`` have no part in.

    It comes from a precedence test, which is as exact: two thirds of the finalist's runs, or more
    where seeds are few, must get there before the baseline's quickest, or its quickest few. For a
    small gain it has less power.
    """
    estimate = time_ratio(own, baseline).estimate
    if (ranks := _precedence_ranks(len(own), len(baseline))) is None:
        return TimeRatio(estimate, UNKNOWN_RATIO.interval)
    own_least, own_most, least, most = (
        sorted(ends) for times in (own, baseline) for ends in zip(*times, strict=True)
    )
    mine, theirs = ranks
    low = 0.0 if math.isinf(most[-theirs]) else own_least[-mine] / most[-theirs]
    high = own_most[mine - 1] / least[theirs - 1] if least[theirs - 1] else math.inf
    return TimeRatio(estimate, (min(low, estimate[0]), max(high, estimate[1])))


def quantile_power(m: int, n: int) -> tuple[float, float]:
    """Orders the sizes of a test by ``quantile_ratio``, which does not always gain by more seeds.

    The first figure is the chance of proving a large gain if a fifth of the finalist's runs are
    stuck. The second is the quantile of the baseline's times that they must beat.
    """
    if (ranks := _precedence_ranks(m, n)) is None:
        return 0.0, 0.0
    chances = (math.comb(m, k) * 0.8**k * 0.2 ** (m - k) for k in range(ranks[0], m + 1))
    return sum(chances), ranks[1] / (n + 1)


def tolerance(m: int, n: int) -> float:
    """The share of the pairs that may go the wrong way before the interval includes 1.

    It does not always grow with the seeds: 4 and 3 need every pair to agree, as 3 and 3 do.
    """
    return (_critical_rank(m, n) - 0.5) / (m * n)


@cache
def _critical_rank(m: int, n: int) -> int:
    """How many values of U lie within the tail. 0 where there are too few seeds for any."""
    # Counts of orderings by U: the coefficients of the Gaussian binomial, built factor by factor.
    counts = [1] + [0] * (m * n)
    for i in range(1, m + 1):
        for u in range(m * n, n + i - 1, -1):
            counts[u] -= counts[u - n - i]
        for u in range(i, m * n + 1):
            counts[u] += counts[u - i]
    rank, within = 0, counts[0]
    while within <= _TAIL * math.comb(m + n, m):
        rank += 1
        within += counts[rank]
    return rank


@cache
def _precedence_ranks(m: int, n: int) -> tuple[int, int] | None:
    """The rank among m that must come before a rank among n. None if there are too few seeds."""

    def is_rare(mine: int, theirs: int) -> bool:
        first = mine + theirs - 1
        ways = sum(math.comb(m, own) * math.comb(n, first - own) for own in range(mine, first + 1))
        return ways <= _TAIL * math.comb(m + n, first)

    for mine in range(math.ceil(_LEAST_QUANTILE * m), m + 1):
        if rare := [theirs for theirs in range(1, n + 1) if is_rare(mine, theirs)]:
            return mine, max(rare)
    return None
