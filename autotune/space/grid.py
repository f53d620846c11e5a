"""The valid points of a space: counted and sampled without listing them all.

Knobs that no condition links are independent. So each linked group is checked on its own, and a
space of 10^9 points with a rule on two knobs costs only the combinations of those two.
"""

import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from typing import Any

from autotune.errors import ConfigError
from autotune.records.measurements import Config
from autotune.space.formulas import Condition, Formulas

# The nodes of expressions that may be evaluated one point at a time: about two seconds' worth.
_BUDGET = 1_000_000
_MAX_POINTS, _MIN_POINTS = 10_000, 20

_Row = Sequence[int]  # an index into the values of each knob of a group


@dataclass(frozen=True)
class _Group:
    """Knobs that conditions link."""

    knobs: dict[str, list[Any]]
    valid: Sequence[_Row]
    count: int
    is_exact: bool


class Grid:
    """Raises ConfigError if no point is valid, or a condition cannot be computed at some point.

    ``count`` is an estimate unless ``is_exact``. ``found`` is the number that ``points`` gives.
    """

    def __init__(
        self, knobs: dict[str, list[Any]], conditions: Sequence[Condition], formulas: Formulas
    ) -> None:
        self._knobs, self._formulas = knobs, formulas
        linked = [{name} for name in knobs]
        for condition in conditions:
            joined = [group for group in linked if group & condition.knobs]
            linked = [group for group in linked if group not in joined] + [set().union(*joined)]
        parts = [
            (
                {name: values for name, values in knobs.items() if name in group},
                [c for c in conditions if c.knobs <= group and (c.knobs or not group)],
            )
            for group in sorted(linked, key=len)
        ]
        self._share = 1 / max(sum(bool(own and rules) for own, rules in parts), 1)
        self._groups = [self._check(*part) for part in parts]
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

    def _check(self, knobs: dict[str, list[Any]], conditions: list[Condition]) -> _Group:
        cost = self._formulas.cost([c.formula for c in conditions]) + len(knobs)
        most = min(max(int(_BUDGET * self._share / cost), _MIN_POINTS), _MAX_POINTS)
        broken: Counter[Condition] = Counter()

        def allowed(rows: Iterable[_Row]) -> Iterator[_Row]:
            for row in rows:
                point = _point(knobs, row)
                if first := next((c for c in conditions if not c.holds(point)), None):
                    broken[first] += 1
                else:
                    yield row

        if not conditions or math.prod(map(len, knobs.values())) <= most:
            valid = list(allowed(product(*(range(len(values)) for values in knobs.values()))))
            count, is_exact = len(valid), True
        else:
            from autotune.space.pruning import Pruner  # numpy is slow to import

            found = Pruner(knobs, conditions, self._formulas, self._share).find()
            broken, undecided = found.broken, found.undecided.tolist()
            tried = random.Random(0).sample(undecided, most) if undecided[most:] else undecided
            passed = list(allowed(tried))
            valid = found.valid.tolist() + passed
            in_all = len(found.valid) + Fraction(len(passed) * len(undecided), len(tried) or 1)
            count = round(in_all * Fraction(found.weight))
            is_exact = found.weight == 1 and len(tried) == len(undecided)
        if not valid:
            raise _nothing_left(broken, is_exact)
        return _Group(knobs, valid, count, is_exact)


def _point(knobs: dict[str, list[Any]], row: _Row) -> Config:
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
