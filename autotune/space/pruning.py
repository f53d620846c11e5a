"""Finds the valid points among linked knobs that have too many combinations to try one by one.

It halves the range of one knob after another, and drops each box in which interval arithmetic shows
that a condition cannot hold. So the work follows the number of valid points, however rare they are.
All effort is counted in steps and never in time, so that every machine finds the same points.
"""

import ast
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.errors import ConfigError
from autotune.space.expressions import Expression, spelled
from autotune.space.formulas import Condition, Formula, Formulas
from autotune.space.interval_arithmetic import Interval, bounds, constant, of_ranges
from autotune.space.values import is_number

# The nodes of expressions that may be evaluated for a whole space, each about two seconds' worth:
# on arrays, counting once for each box; and on arrays of any length, counting once.
_ELEMENT_BUDGET, _ARRAY_BUDGET = 100_000_000, 150_000
_MAX_BOXES, _MIN_BOXES = 200_000, 50
_SAMPLE, _MAX_POINTS = 10_000, 5_000_000
_BATCH = 20_000  # boxes at a time, which bounds the memory
# A sample that holds this many valid points is enough, if they stand for many more than it.
_ENOUGH = 500


@dataclass(frozen=True)
class Found:
    """Each row has an index into the values of each knob."""

    valid: Any
    undecided: Any  # to be checked in the ordinary way
    weight: float  # the points that each row stands for, which is 1 if no box was left out
    broken: Counter[Condition]


class Pruner:
    """``share`` is this group's part of the budgets."""

    def __init__(
        self,
        knobs: dict[str, list[Any]],
        conditions: list[Condition],
        formulas: Formulas,
        share: float,
    ) -> None:
        self._knobs, self._conditions, self._formulas = knobs, conditions, formulas
        self._columns = {name: column for column, name in enumerate(knobs)}
        self._sizes = np.array([len(values) for values in knobs.values()], np.int16)
        self._share, self._cost = share, formulas.cost([c.formula for c in conditions])
        self._rng = np.random.default_rng(0)
        self._broken: Counter[Condition] = Counter()
        self._tables: dict[ast.expr, tuple[int, Callable[[Any, Any], Interval]] | None] = {}
        self._ranges = {name: of_ranges(values) for name, values in knobs.items()}

    def find(self) -> Found:
        total = math.prod(map(len, self._knobs.values()))
        if total <= self._affordable(1, _MAX_BOXES):
            return self._try_all()
        count = self._affordable(4, _SAMPLE)
        drawn = np.unique(self._rng.integers(self._sizes, size=(count, len(self._sizes))), axis=0)
        sample = self._sort(drawn, total / len(drawn))
        if len(sample.valid) >= _ENOUGH and len(sample.valid) * sample.weight > _MAX_BOXES:
            return sample
        halvings = {name: (len(values) - 1).bit_length() for name, values in self._knobs.items()}
        costs = {n: self._formulas.cost(c.formula for c in self._using(n)) for n in self._knobs}
        if sum(halvings[name] * costs[name] for name in costs) > _ARRAY_BUDGET * self._share:
            return sample
        pruned = self._prune(self._affordable(sum(halvings.values()), _MAX_BOXES))
        if pruned.weight == 1:
            return pruned
        if total <= self._affordable(2, _MAX_POINTS):
            return self._try_all()
        return max(pruned, sample, key=lambda found: len(found.valid) + len(found.undecided))

    def _affordable(self, passes: int, most: int) -> int:
        boxes = _ELEMENT_BUDGET * self._share / (passes * (self._cost + len(self._knobs)))
        return int(min(max(boxes, _MIN_BOXES), most))

    def _try_all(self) -> Found:
        points = np.zeros((1, 0), np.int16)
        for size in self._sizes:
            column = np.tile(np.arange(size, dtype=np.int16), len(points))
            points = np.column_stack([np.repeat(points, size, axis=0), column])
        return self._sort(points, 1)

    def _prune(self, most: int) -> Found:
        """With more than ``most`` boxes, a random choice of them stands for all."""
        first, last, weight = np.zeros_like(self._sizes)[None], self._sizes[None] - 1, 1.0
        for name in self._order():
            column, affected = self._columns[name], self._using(name)
            while (is_wide := first[:, column] < last[:, column]).any():
                middle = (first[:, column] + last[:, column]) // 2
                upper_first, upper_last = first[is_wide], last[is_wide]
                upper_first[:, column], last[:, column] = middle[is_wide] + 1, middle
                first, last = np.vstack([first, upper_first]), np.vstack([last, upper_last])
                kept = np.flatnonzero(self._judge(affected, first, last)[0])
                if len(kept) > most:
                    weight *= len(kept) / most
                    kept = self._rng.choice(kept, most, replace=False)
                first, last = first[kept], last[kept]
        return self._sort(first[np.lexsort(first.T[::-1])], weight)

    def _using(self, knob: str) -> list[Condition]:
        return [condition for condition in self._conditions if knob in condition.knobs]

    def _order(self) -> list[str]:
        """Next come the knobs of the condition that is nearest to being decided."""
        order: list[str] = []
        sets = [condition.knobs for condition in self._conditions]
        while lacking := [rest for knobs in sets if (rest := knobs.difference(order))]:
            names = min(lacking, key=len)
            order += sorted(names, key=lambda name: (len(self._knobs[name]), name))
        return order

    def _sort(self, points: Any, weight: float) -> Found:
        may, must = self._judge(self._conditions, points, points)
        return Found(points[must], points[may & ~must], weight, self._broken)

    def _judge(self, conditions: list[Condition], first: Any, last: Any) -> tuple[Any, Any]:
        """For each box: whether any of its points may be valid, and whether all are."""
        starts = range(0, len(first) or 1, _BATCH)
        batches = [slice(start, start + _BATCH) for start in starts]
        verdicts = [self._judge_batch(conditions, first[own], last[own]) for own in batches]
        may, must = map(np.concatenate, zip(*verdicts, strict=True))
        return may, must

    def _judge_batch(self, conditions: list[Condition], first: Any, last: Any) -> tuple[Any, Any]:
        may, must = np.ones(len(first), bool), np.ones(len(first), bool)
        formulas = self._formulas
        scope: dict[str, Interval] = {}

        def given(node: ast.expr) -> Interval | None:
            if isinstance(node, ast.Name):
                if node.id not in scope:
                    if (knob := formulas.knob_names.get(node.id)) is None:
                        return constant(formulas.constant(node.id))
                    column = self._columns[knob]
                    scope[node.id] = self._ranges[knob](first[:, column], last[:, column])
                return scope[node.id]
            if isinstance(node, ast.Compare) and (table := self._table(node)):
                return table[1](first[:, table[0]], last[:, table[0]])
            return None

        def value(formula: Formula) -> Interval:
            for name, own in formulas.needed(formula):
                if name not in scope:
                    scope[name] = bounds(own.expression.tree, given)
            if formula.path[0] == "derived":
                return scope[spelled(str(formula.path[1]))]
            return bounds(formula.expression.tree, given)

        with np.errstate(all="ignore"):
            for condition in conditions:
                fails, holds = condition.judge(value(condition.formula))
                if count := np.count_nonzero(may & fails):
                    self._broken[condition] += int(count)
                may, must = may & ~np.asarray(fails), must & holds
        return may, must

    def _table(self, node: ast.Compare) -> tuple[int, Callable[[Any, Any], Interval]] | None:
        """A comparison of one knob whose values are not all numbers is computed for each value."""
        if node not in self._tables:
            self._tables[node] = None
            names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
            aliases = names & self._formulas.knob_names.keys()
            if len(aliases) == 1 and not names & set(map(spelled, self._formulas.derived)):
                alias = aliases.pop()
                values = self._knobs[knob := self._formulas.knob_names[alias]]
                if not all(map(is_number, values)):
                    scope = {name: self._formulas.constant(name) for name in names}
                    results = [_result(node, scope | {alias: value}) for value in values]
                    self._tables[node] = self._columns[knob], of_ranges(results)
        return self._tables[node]


def _result(node: ast.expr, scope: dict[str, Any]) -> Any:
    try:
        return Expression(ast.unparse(node), scope).value(scope)
    except ConfigError:
        return None
