"""Interval arithmetic on arrays: bounds on an expression's value over many boxes at once.

A *box* gives each knob a range of its values. Where it gives each a single value, the bounds are
almost always equal, and are the value. NaN stands for anything that these rules cannot tell, such
as a text or a division by zero. The caller then computes the expression in the ordinary way.
"""

import ast
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from autotune.space.unquoted import MAX_NUMBER

_LARGEST_EXACT = 2.0**50  # floats hold every whole number up to here, with room for rounding
_ROUNDING = 1e-12


class Interval(NamedTuple):
    """Each field is a number, or an array with an entry for each box."""

    low: Any
    high: Any
    divisor: Any = 0.0  # every value is a whole multiple of this; 0 if none is known

    @property
    def is_true(self) -> Any:
        return (self.low > 0) | (self.high < 0)

    @property
    def is_false(self) -> Any:
        return (self.low == 0) & (self.high == 0)


UNKNOWN = Interval(np.float64("nan"), np.float64("nan"))


def between(low: Any, high: Any, divisor: Any = 0.0) -> Interval:
    size = np.maximum(np.abs(low), np.abs(high))
    if not np.all(size < _LARGEST_EXACT):
        slack = np.where(size < _LARGEST_EXACT, 0, np.where(size < MAX_NUMBER, _ROUNDING, np.nan))
        low, high = low - slack * np.abs(low), high + slack * np.abs(high)
        divisor = np.where(divisor < _LARGEST_EXACT, divisor, 1)
    is_whole_number = (low == high) & (low == np.floor(low))
    return Interval(low, high, np.where(is_whole_number, np.maximum(np.abs(low), 1), divisor))


def as_float(value: Any) -> np.float64:
    is_number = isinstance(value, int | float) and abs(value) <= MAX_NUMBER
    return np.float64(value if is_number else "nan")


def constant(value: Any) -> Interval:
    return between(as_float(value), as_float(value))


def bounds(node: ast.expr, given: Callable[[ast.expr], Interval | None]) -> Interval:
    """``given`` has the bounds of every name, and may have those of any other node."""

    def of(part: ast.expr) -> Interval:
        return bounds(part, given)

    if (known := given(node)) is not None:
        return known
    match node:
        case ast.Constant(value):
            return constant(value)
        case ast.BinOp(left, operator, right):
            return _ARITHMETIC[type(operator)](of(left), of(right))
        case ast.UnaryOp(ast.Not(), operand):
            return _not(of(operand))
        case ast.UnaryOp(operator, operand):
            return _negative(of(operand)) if isinstance(operator, ast.USub) else of(operand)
        case ast.BoolOp(operator, values):
            return reduce(_and if isinstance(operator, ast.And) else _or, map(of, values))
        case ast.IfExp(test, body, otherwise):
            return _choose(of(test), of(body), of(otherwise))
        case ast.Compare(left, [ast.In() | ast.NotIn() as operator], [ast.List() | ast.Tuple()]):
            own, items = of(left), node.comparators[0].elts  # type: ignore[attr-defined]
            found = reduce(_or, (_equal(own, of(item)) for item in items), constant(False))
            return found if isinstance(operator, ast.In) else _not(found)
        case ast.Compare(left, operators, others) if {*map(type, operators)} <= _ORDER.keys():
            pairs = zip(operators, pairwise(map(of, [left, *others])), strict=True)
            return reduce(_and, (_ORDER[type(operator)](*pair) for operator, pair in pairs))
        case ast.Call(ast.Name("min" | "max" as name), [_, _, *_] as arguments):
            pick = np.minimum if name == "min" else np.maximum
            parts = list(map(of, arguments))
            return between(*(reduce(pick, [part[end] for part in parts]) for end in (0, 1)))
        case ast.Call(ast.Name("round"), [argument, ast.Constant(int(digits))]):
            own, slack = of(argument), 10.0 ** -min(digits, 9)
            return between(own.low - slack, own.high + slack)
        case ast.Call(ast.Name(name), [argument]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](of(argument))
    return UNKNOWN


def _whole(a: Interval, b: Interval) -> Any:
    return np.minimum(np.minimum(a.divisor, b.divisor), 1)


def _corners(operation: Any, a: Interval, b: Interval) -> tuple[Any, Any]:
    values = [operation(x, y) for x in a[:2] for y in b[:2]]
    return reduce(np.minimum, values), reduce(np.maximum, values)


def _only_if(condition: Any, a: Interval) -> Interval:
    low, high = (np.where(condition, end, np.nan) for end in a[:2])
    return Interval(low, high, a.divisor)


def _negative(a: Interval) -> Interval:
    return Interval(-a.high, -a.low, a.divisor)


def _add(a: Interval, b: Interval) -> Interval:
    return between(a.low + b.low, a.high + b.high, _whole(a, b))


def _modulo(a: Interval, b: Interval) -> Interval:
    b = _only_if(b.low > 0, b)
    remainder = np.mod(a.low, b.low)
    has_no_wrap = (b.low == b.high) & (remainder + (a.high - a.low) < b.low)
    is_exact = has_no_wrap & (a.low == a.high)
    is_range = has_no_wrap & (_whole(a, b) > 0)
    is_smaller = (a.low >= 0) & (a.high < b.low)
    leaves_some = (a.low == a.high) & (_whole(a, b) > 0) & (np.mod(a.low, b.divisor) > 0)
    cases = [is_exact | is_range, is_smaller]
    low = np.select(cases, [remainder, a.low], leaves_some * 1.0)
    high = np.select(cases, [remainder + (a.high - a.low), a.high], b.high)
    return _only_if(~np.isnan(a.low + b.low), between(low, high, _whole(a, b)))


def _widened(low: Any, high: Any, is_whole: Any) -> Interval:
    """numpy's powers and logarithms may differ from Python's in the last digit."""
    return between(
        np.where(is_whole, np.round(low), low - _ROUNDING * np.abs(low)),
        np.where(is_whole, np.round(high), high + _ROUNDING * np.abs(high)),
        is_whole * 1.0,
    )


def _power(a: Interval, b: Interval) -> Interval:
    is_defined = (a.low > 0) | ((a.low == 0) & (b.low > 0))
    low, high = _corners(np.power, a, b)
    is_whole = (_whole(a, b) > 0) & (b.low >= 0) & (high < _LARGEST_EXACT)
    return _only_if(is_defined & ~np.isnan(b.low), _widened(low, high, is_whole))


def _log2(a: Interval) -> Interval:
    is_power_of_two = (a.low == a.high) & (np.frexp(a.low)[0] == 0.5)
    return _widened(np.log2(a.low), np.log2(a.high), is_power_of_two)


def _absolute(a: Interval) -> Interval:
    low = np.maximum(np.maximum(a.low, -a.high), 0)
    return between(low, np.maximum(-a.low, a.high), a.divisor)


def _rising(function: Any, divisor: float) -> Callable[[Interval], Interval]:
    return lambda a: between(function(a.low), function(a.high), divisor)


def _truth(must: Any, may: Any, *operands: Interval) -> Interval:
    is_known = ~np.isnan(sum(operand.low for operand in operands))
    return _only_if(is_known, Interval(must * 1.0, may * 1.0, 1.0))


def _not(a: Interval) -> Interval:
    return _truth(a.is_false, ~a.is_true, a)


def _equal(a: Interval, b: Interval) -> Interval:
    low, high = np.maximum(a.low, b.low), np.minimum(a.high, b.high)
    may = low <= high
    for divisor in (a.divisor, b.divisor):
        may = may & ~(np.floor(high / divisor) < np.ceil(low / divisor))
    return _truth((a.low == b.high) & (a.high == b.low), may, a, b)


def _choose(test: Interval, a: Interval, b: Interval) -> Interval:
    either = Interval(np.minimum(a.low, b.low), np.maximum(a.high, b.high), _whole(a, b))
    fields = zip(a, b, _only_if(~np.isnan(test.low), either), strict=True)
    is_true, is_false = test.is_true, test.is_false
    return Interval(*(np.where(is_true, x, np.where(is_false, y, z)) for x, y, z in fields))


def _and(a: Interval, b: Interval) -> Interval:
    return _choose(a, b, constant(False))


def _or(a: Interval, b: Interval) -> Interval:
    return _choose(a, a, b)


_Binary = dict[type, Callable[[Interval, Interval], Interval]]
_ARITHMETIC: _Binary = {
    ast.Add: _add,
    ast.Sub: lambda a, b: _add(a, _negative(b)),
    ast.Mult: lambda a, b: between(*_corners(np.multiply, a, b), a.divisor * b.divisor),
    ast.Div: lambda a, b: between(*_corners(np.divide, a, _only_if(b.is_true, b))),
    ast.FloorDiv: lambda a, b: between(*_corners(np.floor_divide, a, _only_if(b.is_true, b)), 1),
    ast.Mod: _modulo,
    ast.Pow: _power,
}
_ORDER: _Binary = {
    ast.Eq: _equal,
    ast.NotEq: lambda a, b: _not(_equal(a, b)),
    ast.Lt: lambda a, b: _truth(a.high < b.low, a.low < b.high, a, b),
    ast.LtE: lambda a, b: _truth(a.high <= b.low, a.low <= b.high, a, b),
    ast.Gt: lambda a, b: _truth(a.low > b.high, a.high > b.low, a, b),
    ast.GtE: lambda a, b: _truth(a.low >= b.high, a.high >= b.low, a, b),
}
_FUNCTIONS = {
    "abs": _absolute,
    "int": _rising(np.trunc, 1),
    "round": _rising(np.round, 1),
    "ceil": _rising(np.ceil, 1),
    "floor": _rising(np.floor, 1),
    "sqrt": _rising(np.sqrt, 0),
    "log2": _log2,
}


def of_ranges(values: Sequence[Any]) -> Callable[[Any, Any], Interval]:
    """A function that bounds these values from one index to another, both included."""
    table = np.array([as_float(value) for value in values])
    divisor = float(np.all(table == np.floor(table)))
    if np.all(table[:-1] <= table[1:]):
        return lambda first, last: between(table[first], table[last], divisor)
    return lambda first, last: between(
        np.where(first == last, table[first], table.min()),
        np.where(first == last, table[first], table.max()),
        divisor,
    )
