"""The valid points of a space: counted and sampled without listing them all.

Knobs that no condition links are independent. So each linked group is checked on its own, and a
space of 10^9 points with a rule on two knobs costs only the combinations of those two.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from autotune.errors import ConfigError, KeyPath
from autotune.records import Config

# A group with more combinations is judged by a random sample of this many.
MAX_GROUP_POINTS = 10_000


@dataclass(frozen=True)
class Condition:
    knobs: frozenset[str]
    holds: Callable[[Config], object]  # true if the point is allowed
    name: str  # as in "breaks the rule x > 1"
    path: KeyPath


@dataclass(frozen=True)
class _Group:
    """Knobs that conditions link."""

    valid: list[Config]
    count: int
    is_exact: bool


class Grid:
    """Raises ConfigError if no point is valid, or a condition cannot be computed at some point."""

    def __init__(self, knobs: dict[str, list[Any]], conditions: Sequence[Condition]) -> None:
        self._knobs = knobs
        linked = [{name} for name in knobs]
        for condition in conditions:
            joined = [group for group in linked if group & condition.knobs]
            linked = [group for group in linked if group not in joined] + [set().union(*joined)]
        self._groups = [
            self._check(
                [name for name in knobs if name in group],
                [c for c in conditions if c.knobs <= group and (c.knobs or not group)],
            )
            for group in sorted(linked, key=len)
        ]
        self.total = math.prod(map(len, knobs.values()))
        self.count = math.prod(group.count for group in self._groups)
        self.is_exact = all(group.is_exact for group in self._groups)

    def points(self) -> Iterator[Config]:
        """Every valid point if the count is exact, and otherwise those found by sampling."""
        return map(self._join, product(*(group.valid for group in self._groups)))

    def sample(self, rng: random.Random, count: int) -> list[Config]:
        drawn = [rng.choices(group.valid, k=count) for group in self._groups]
        return [self._join(parts) for parts in zip(*drawn, strict=True)]

    def _join(self, parts: Sequence[Config]) -> Config:
        point: Config = dict.fromkeys(self._knobs)  # keeps the knobs in the file's order
        for part in parts:
            point |= part
        return point

    def _check(self, knobs: list[str], conditions: list[Condition]) -> _Group:
        lists = [self._knobs[name] for name in knobs]
        total = math.prod(map(len, lists))
        is_exact = total <= MAX_GROUP_POINTS
        if is_exact:
            tried = list(product(*lists))
        else:
            rng = random.Random(0)
            columns = [rng.choices(values, k=MAX_GROUP_POINTS) for values in lists]
            tried = list(zip(*columns, strict=True))
        valid = []
        broken: Counter[Condition] = Counter()
        for values in tried:
            point = dict(zip(knobs, values, strict=True))
            if first := next((c for c in conditions if not c.holds(point)), None):
                broken[first] += 1
            else:
                valid.append(point)
        if not valid:
            raise _nothing_left(broken, is_exact)
        return _Group(valid, max(total * len(valid) // len(tried), 1), is_exact)


def _nothing_left(broken: Counter[Condition], is_exact: bool) -> ConfigError:
    causes = " or ".join(condition.name for condition, _ in broken.most_common(3))
    if is_exact:
        message = f"leaves no config to try: every one breaks {causes}."
    else:
        message = (
            f"leaves too few configs to find: {MAX_GROUP_POINTS:,} random ones all break "
            f"{causes}. Compute dependent knobs under derived."
        )
    return ConfigError(message, *broken.most_common(1)[0][0].path)
