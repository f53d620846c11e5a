"""A digest of a trainer's source, which comments and layout do not change."""

import ast
import functools
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any


def module_digest(tree: ast.Module) -> str:
    """Without the main guard, which a trial never runs and which may hold the search's call."""
    code = map(ast.unparse, tree.body)
    return text_digest([text for text in code if not text.startswith("if __name__ == '__main__'")])


def callable_digest(train: object, home: str) -> str:
    """``home`` is the name of the module that defines it."""
    return text_digest(list(_what_defines(train, home, set())))


def bound_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return node.name
    if isinstance(node, ast.alias):
        return node.asname or node.name
    return node.id if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) else None


def _what_defines(value: Any, home: str, seen: set[int]) -> Iterator[str]:
    """A function's source, the plain values bound to it, and what it uses of its own module.

    Not the whole module: the call to ``search``, with its space and budget, is often in there.
    """
    if isinstance(value, int | float | str | None):
        yield repr(value)
        return
    if id(value) in seen:
        return
    seen.add(id(value))
    parts: list[Any] = []
    if isinstance(value, functools.partial):
        parts = [value.func, *value.args, *value.keywords, *value.keywords.values()]
    elif inspect.ismethod(value):
        parts = [value.__func__, value.__self__]
    elif isinstance(value, tuple | list) and len(value) < 100:
        parts = list(value)
    elif isinstance(value, dict) and len(value) < 100:
        parts = [*value, *value.values()]
    elif getattr(value, "__module__", None) == home:
        if isinstance(value, FunctionType):
            names = sorted(_global_names(value.__code__))
            yield _code_of(value)
            yield from _assignments(home, names)
            used = [value.__globals__.get(name) for name in names]
            parts = [item for item in used if isinstance(item, FunctionType | type)]
            parts += [*(value.__defaults__ or ()), *map(_contents, value.__closure__ or ())]
        elif isinstance(value, type):
            parts = [item for item in vars(value).values() if isinstance(item, FunctionType)]
        else:
            parts = [type(value), *getattr(value, "__dict__", {}).values()]
    for part in parts:
        yield from _what_defines(part, home, seen)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _global_names(code: CodeType) -> set[str]:
    inner = (_global_names(item) for item in code.co_consts if isinstance(item, CodeType))
    return set(code.co_names).union(*inner)


def _code_of(function: FunctionType) -> str:
    if function.__name__ != "<lambda>":  # whose source is the whole line around it
        try:
            return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function.__code__))))
        except (OSError, SyntaxError):
            pass
    code = function.__code__
    constants = [item for item in code.co_consts if isinstance(item, int | float | str)]
    return f"{code.co_code.hex()} {code.co_names} {constants}"


def _assignments(module: str, names: list[str]) -> Iterator[str]:
    """The source of the module's constants. Their values may differ from run to run."""
    try:
        tree = ast.parse(inspect.getsource(sys.modules[module]))
    except (KeyError, OSError, TypeError, SyntaxError):
        return
    for statement in tree.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            text = ast.unparse(statement)
            assigns_one = any(bound_name(node) in names for node in ast.walk(statement))
            if assigns_one and "search(" not in text:
                yield text


def text_digest(parts: list[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:16]
