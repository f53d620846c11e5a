"""The expressions of ``derived`` and ``rules``: arithmetic on knobs, bounded in size and time."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import simpleeval

from autotune.errors import ConfigError, shown, suggest
from autotune.space.unquoted import MAX_NUMBER

MAX_EXPRESSION_CHARS = 300


def _bounded(operation: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        for operand in operands:
            if not isinstance(operand, int | float):
                raise TypeError(f"arithmetic needs numbers, not {shown(operand)}")
        result = operation(*operands)
        if isinstance(result, complex) or not abs(result) <= MAX_NUMBER:
            raise OverflowError
        return result

    return apply


def _power(base: float, exponent: float) -> Any:
    if not math.pow(abs(base), exponent) <= MAX_NUMBER:  # floats overflow at once
        raise OverflowError
    return base**exponent


def _round(value: float, digits: int = 0) -> float:
    return round(value, max(-30, min(digits, 30)))  # very many digits would take minutes


_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_LOGIC = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn, ast.Not)
_OPERATORS: dict[type, Callable[..., Any]] = {
    **{node: _bounded(operation) for node, operation in _ARITHMETIC.items()},
    **{node: simpleeval.DEFAULT_OPERATORS[node] for node in _LOGIC},
}
_NUMERIC: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "int": int,
    "round": _round,
    "ceil": math.ceil,
    "floor": math.floor,
    "sqrt": math.sqrt,
    "log2": math.log2,
}
_FUNCTIONS = {"min": min, "max": max, **{name: _bounded(f) for name, f in _NUMERIC.items()}}
CONSTANTS = {"true": True, "false": False, "null": None}
_NODES = (
    *(ast.Constant, ast.Name, ast.Load, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.And, ast.Or),
    *(ast.Compare, ast.IfExp, ast.Call, ast.List, ast.Tuple, *_OPERATORS),
)


def spelled(name: str) -> str:
    """A knob's name as expressions write it."""
    return re.sub(r"[.-]", "_", name)


class Expression:
    """Raises ConfigError for what cannot be parsed, uses an unknown name, or has no value."""

    def __init__(self, text: str, known: Collection[str]) -> None:
        self.text = text.strip()
        self.tree = _parse(self.text)
        self._evaluator = simpleeval.EvalWithCompoundTypes(_OPERATORS, dict(_FUNCTIONS))
        self.names: set[str] = set()
        self.size = sum(isinstance(node, ast.expr) for node in ast.walk(self.tree))
        called, listed = set(), set()
        for node in ast.walk(self.tree):
            if not isinstance(node, _NODES):
                raise ConfigError(
                    f"has {shown(self.text)}, but an expression takes only + - * / // % **, "
                    "comparisons, and, or, not, if-else and a few functions. "
                    "Write the dots and hyphens of a knob's name as underscores."
                )
            if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
                listed.add(node.comparators[0])
            elif isinstance(node, ast.Tuple) and node not in listed:
                raise ConfigError(
                    f"has a stray comma in {shown(self.text)}. Write 1000 for a number, `and` "
                    "between conditions, and a list in square brackets."
                )
            elif isinstance(node, ast.Constant):
                if not isinstance(node.value, int | float | str | None):
                    raise ConfigError(f"has {ast.unparse(node)}, which is no plain value.")
                if isinstance(node.value, int | float) and node.value > MAX_NUMBER:
                    raise ConfigError("has a number that is too large.")
            elif isinstance(node, ast.Call):
                called.add(node.func)
                if (name := ast.unparse(node.func)) not in _FUNCTIONS:
                    raise ConfigError(
                        f"calls the unknown function {name}. {suggest(name, _FUNCTIONS)}"
                    )
            elif isinstance(node, ast.Name) and node not in called:
                if node.id in known:
                    self.names.add(node.id)
                elif node.id.lower() not in CONSTANTS:
                    raise ConfigError(f"uses the unknown name {node.id}. {suggest(node.id, known)}")

    def compared_texts(self) -> Iterator[tuple[str, str]]:
        """Each name that is compared with a text, and that text."""
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Compare) and isinstance(node.left, ast.Name):
                for part in ast.walk(node.comparators[0]):
                    if isinstance(part, ast.Constant) and isinstance(part.value, str):
                        yield node.left.id, part.value

    def value(self, scope: Mapping[str, Any]) -> Any:
        """A whole number comes back as an int."""
        self._evaluator.names = lambda node: (
            scope[node.id] if node.id in self.names else CONSTANTS[node.id.lower()]
        )
        try:
            result = self._evaluator.eval(self.text, self.tree)
        except ConfigError:
            raise
        except (ArithmeticError, TypeError, ValueError, simpleeval.InvalidExpression) as error:
            cause = "the result is too large" if isinstance(error, OverflowError) else error
            raise ConfigError(f"cannot be computed: {cause}") from None
        return int(result) if isinstance(result, float) and result.is_integer() else result


def _parse(text: str) -> ast.expr:
    if len(text) > MAX_EXPRESSION_CHARS:
        raise ConfigError(f"is longer than {MAX_EXPRESSION_CHARS} characters.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError):
        hint = " Compare with ==." if re.search(r"[^=!<>]=[^=]", text) else ""
        if text.count("(") != text.count(")") or text.count("[") != text.count("]"):
            hint = " Inside [...] or {...}, an expression with a comma needs quotes."
        raise ConfigError(f"has {shown(text)}, which is not a valid expression.{hint}") from None
