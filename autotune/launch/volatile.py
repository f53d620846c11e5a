"""Leaves out of a captured value the parts that differ at every start, such as a run's name.

Which parts those are is read from the expression that made the value.
"""

import ast
import contextlib
import inspect
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any

from autotune.launch.digest import VOLATILE

_Sources = dict[Any, ast.expr]  # the expression behind each item or attribute


def module_tree(module: str) -> ast.Module:
    """Empty where the module has no source, as in a notebook."""
    try:
        return ast.parse(inspect.getsource(sys.modules[module]))
    except (KeyError, OSError, TypeError, SyntaxError, ValueError):
        return ast.Module([], [])


def assignments(statement: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target of an assignment, with the expression that it gets."""
    if isinstance(statement, ast.Assign):
        for target in statement.targets:
            yield from _unpacked(target, statement.value)
    elif isinstance(statement, ast.AnnAssign | ast.AugAssign) and statement.value:
        yield statement.target, statement.value


def _unpacked(target: ast.expr, source: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, source
        return
    sources = source.elts if isinstance(source, ast.Tuple | ast.List) else []
    for index, own in enumerate(target.elts):
        yield from _unpacked(own, sources[index] if len(sources) == len(target.elts) else source)


def steady_globals(values: Mapping[str, Any], module: str) -> dict[str, Any]:
    pairs = (pair for statement in module_tree(module).body for pair in assignments(statement))
    sources = {target.id: source for target, source in pairs if isinstance(target, ast.Name)}
    return {name: steady_part(value, sources.get(name)) for name, value in values.items()}


def steady_part(value: Any, source: ast.expr | None) -> Any:
    """What is left of the value to compare. ``source`` is the expression that made it."""
    if source is None or not _is_volatile(source):
        return value
    items, sources = _items(value), _sources(value, source)
    if items is None or sources is None:
        return _outline(value)
    volatile = {name: own for name, own in sources.items() if _is_volatile(own)}
    is_traced = all(name in items for name in volatile)
    is_record = isinstance(value, Mapping | list | tuple | Namespace | SimpleNamespace)
    # A constructor may derive other attributes from a volatile argument, as a path from a name.
    keeps_numbers = is_traced or all(isinstance(own, ast.JoinedStr) for own in volatile.values())
    given = {own.name for own in fields(value) if own.init} if is_dataclass(value) else set()

    def part(name: Any, item: Any) -> Any:
        if name in sources:
            return steady_part(item, sources[name])
        is_own = is_traced and (is_record or name in given)
        return (
            item if is_own or (keeps_numbers and isinstance(item, int | float)) else _outline(item)
        )

    parts = {name: part(name, item) for name, item in items.items()}
    return Namespace(**parts) if isinstance(value, Namespace) else [type(value), parts]


def _is_volatile(source: ast.expr) -> bool:
    calls = (node for node in ast.walk(source) if isinstance(node, ast.Call))
    return any(VOLATILE.search(f"{ast.unparse(call.func)}(") for call in calls)


def _items(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if is_dataclass(value):
        return {own.name: getattr(value, own.name, None) for own in fields(value)}
    if hasattr(value, "shape") or not hasattr(value, "__dict__"):
        return None
    return dict(vars(value))


def _sources(value: Any, source: ast.expr) -> _Sources | None:
    """None if the expression does not tell which of the value's parts are volatile."""
    if not _is_volatile(source):
        return {}
    if isinstance(source, ast.List | ast.Tuple):
        is_spread = any(isinstance(item, ast.Starred) for item in source.elts)
        return None if is_spread else dict(enumerate(source.elts))
    if isinstance(source, ast.BinOp) and isinstance(source.op, ast.BitOr):
        left, right = _sources(value, source.left), _sources(value, source.right)
        return None if left is None or right is None else left | right
    pairs: list[tuple[Any, ast.expr]] = []  # the name is None where it is not known
    if isinstance(source, ast.Dict):
        names = (key.value if isinstance(key, ast.Constant) else None for key in source.keys)
        pairs = list(zip(names, source.values, strict=True))
    elif isinstance(source, ast.Call):
        parameters = iter(_parameters(value, source))
        pairs = [(next(parameters, None), argument) for argument in source.args]
        pairs += [(keyword.arg, keyword.value) for keyword in source.keywords]
        pairs.append((None, ast.Call(source.func, [], [])))
    sources: _Sources = {}
    for name, own in pairs:
        inner = _sources(value, own) if isinstance(own, ast.Dict) else None
        if name is None and inner is None and _is_volatile(own):
            return None
        sources |= (inner or {}) if name is None else {name: own}
    return sources if any(map(_is_volatile, sources.values())) else None


def _parameters(value: Any, call: ast.Call) -> list[str]:
    """The names of a call's positional arguments, if it is a call of the value's class."""
    is_spread = any(isinstance(argument, ast.Starred) for argument in call.args)
    if not is_spread and ast.unparse(call.func).rpartition(".")[2] == type(value).__name__:
        with contextlib.suppress(TypeError, ValueError):
            return list(inspect.signature(type(value)).parameters)
    return []


def _outline(value: Any, depth: int = 4) -> Any:
    """The sizes and types in a value whose content is drawn anew."""
    if isinstance(shape := getattr(value, "shape", None), tuple):
        return [tuple(shape), str(getattr(value, "dtype", ""))]
    if depth and isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return [_outline(item, depth - 1) for item in items]
    return type(value).__name__
