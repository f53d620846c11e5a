"""The valid points of a space: counted and sampled without listing them all.

Knobs that no condition links are independent. So each linked group is listed on its own, and a
space of 10^9 points with a rule on two knobs costs only the combinations of those two. Within a
group, a knob joins only when a condition needs it, so earlier rules thin out the combinations.
Where too many are left, a sample stands for them.
"""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from typing import Any

from autotune.errors import ConfigError
from autotune.records.measurements import Config
from autotune.space.formulas import Condition, Formulas

# The nodes of expressions that one step may evaluate: about two seconds' worth. The effort is
# counted and not timed, so that every machine finds the same points.
_MAX_NODES = 2_000_000
# A sample gets this share of that effort. It is enough for a count to within a few percent.
_SAMPLE_SHARE = 0.1

_Knobs = dict[str, list[Any]]
_Row = tuple[int, ...]  # an index into the values of each knob of a group


@dataclass(frozen=True)
class _Group:
    """Knobs that conditions link."""

    knobs: _Knobs
    valid: Sequence[_Row]
    count: int
    is_exact: bool


class Grid:
    """Raises ConfigError if no point is valid, or a condition cannot be computed at some point.

    ``count`` is an estimate unless ``is_exact``. ``found`` is the number that ``points`` gives.
    """

    def __init__(self, knobs: _Knobs, conditions: Sequence[Condition], formulas: Formulas) -> None:
        self._knobs = knobs
        linked = [{name} for name in knobs]
        for condition in conditions:
            joined = [group for group in linked if group & condition.knobs]
            linked = [group for group in linked if group not in joined] + [set().union(*joined)]
        self._groups = [
            _valid_rows(
                {name: values for name, values in knobs.items() if name in group},
                [c for c in conditions if c.knobs <= group and (c.knobs or not group)],
                formulas,
            )
            for group in sorted(linked, key=len)
        ]
        self.total = math.prod(map(len, knobs.values()))
        self.count = math.prod(group.count for group in self._groups)
        self.found = math.prod(len(group.valid) for group in self._groups)
        self.is_exact = all(group.is_exact for group in self._groups)

    def points(self) -> Iterator[Config]:
        """Every valid point if the count is exact, and otherwise those that were found."""
        return map(self._join, product(*(group.valid for group in self._groups)))

    def sample(self, rng: random.Random, count: int) -> list[Config]:
        drawn = [rng.choices(group.valid, k=count) for group in self._groups]
        return [self._join(rows) for rows in zip(*drawn, strict=True)]

    def _join(self, rows: Sequence[_Row]) -> Config:
        point: Config = dict.fromkeys(self._knobs)  # keeps the knobs in the file's order
        for group, row in zip(self._groups, rows, strict=True):
            point |= _point(group.knobs, row)
        return point


def _valid_rows(knobs: _Knobs, conditions: list[Condition], formulas: Formulas) -> _Group:
    joined: _Knobs = {}
    rows: list[_Row] = [()]
    weight = Fraction(1)  # the points that each row stands for
    broken: Counter[Condition] = Counter()
    for added, step in _steps(knobs, conditions):
        joined |= added
        sizes = [len(values) for values in added.values()]
        total = len(rows) * math.prod(sizes)
        affordable = _MAX_NODES // (formulas.cost(c.formula for c in step) + len(joined))
        if total <= affordable:
            rows = [row + more for row in rows for more in product(*map(range, sizes))]
        else:
            rows = _sample(rows, sizes, math.ceil(affordable * _SAMPLE_SHARE))
            weight *= Fraction(total, len(rows))
        rows = list(_allowed(rows, joined, step, broken))
        if not rows:
            raise _nothing_left(broken, weight == 1)
    columns = [list(joined).index(name) for name in knobs]
    valid = sorted(tuple(row[column] for column in columns) for row in rows)
    return _Group(knobs, valid, round(len(valid) * weight), weight == 1)


def _steps(knobs: _Knobs, conditions: list[Condition]) -> list[tuple[_Knobs, list[Condition]]]:
    """The knobs that join at each step, and the conditions that can then be checked.

    Conditions keep their order, since a rule may exclude a later one's division by zero.
    """
    steps: list[tuple[_Knobs, list[Condition]]] = []
    waiting = dict(knobs)
    for condition in conditions:
        added = {name: waiting.pop(name) for name in list(waiting) if name in condition.knobs}
        if added or not steps:
            steps.append((added, []))
        steps[-1][1].append(condition)
    return steps or [(knobs, [])]


def _sample(rows: list[_Row], sizes: list[int], count: int) -> list[_Row]:
    rng = random.Random(0)
    return sorted({(*rng.choice(rows), *map(rng.randrange, sizes)) for _ in range(count)})


def _allowed(
    rows: list[_Row], knobs: _Knobs, conditions: list[Condition], broken: Counter[Condition]
) -> Iterator[_Row]:
    """Counts each of the other rows in ``broken``, under the first condition that it breaks."""
    for row in rows:
        point = _point(knobs, row)
        if first := next((c for c in conditions if not c.holds(point)), None):
            broken[first] += 1
        else:
            yield row


def _point(knobs: _Knobs, row: _Row) -> Config:
    return {name: values[index] for (name, values), index in zip(knobs.items(), row, strict=True)}


def _nothing_left(broken: Counter[Condition], is_exact: bool) -> ConfigError:
    causes = " or ".join(condition.name for condition, _ in broken.most_common(3))
    if is_exact:
        message = f"leaves no config to try: every one breaks {causes}."
    else:
        message = (
            f"leaves too few configs to find: all that were tried break {causes}. "
            "Compute dependent knobs under derived."
        )
    return ConfigError(message, *broken.most_common(1)[0][0].path)
