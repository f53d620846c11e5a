"""Finds what the caller has changed in its own modules, which a trial would import unchanged."""

import ast
import contextlib
import inspect
import operator
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from autotune.launch.digest import bound_name
from autotune.launch.loaded_files import is_installed


@dataclass(frozen=True)
class Attribute:
    """Unpickling this sets the attribute."""

    owner: ModuleType | type
    name: str

    @property
    def label(self) -> str:
        return f"{self.owner.__name__}.{self.name}"

    @property
    def value(self) -> Any:
        return vars(self.owner)[self.name]

    def __reduce__(self) -> tuple[Any, ...]:
        return setattr, (self.owner, self.name, self.value)


@dataclass(frozen=True)
class WithAttributes:
    """Unpickling this sets the attributes, and gives the function."""

    attributes: list[Attribute]
    train: object

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self.attributes, self.train), 1)


def changed_attributes(
    home: str, modules: Iterable[str], spelled: Collection[str]
) -> list[Attribute]:
    """``modules`` are those that the function refers to, and ``spelled`` the names in its code."""
    used = _with_imports(modules)
    found = [item for name in sorted(used) for item in _unlike_source(sys.modules[name], spelled)]
    for caller in dict.fromkeys([home, "__main__"]):
        # A trial imports the function's own module, if it can, and so repeats its assignments.
        if caller not in used:
            found += [item for item in _assigned_by(caller) if _module_of(item.owner) in used]
    return list({item.label: item for item in found}.values())


def _module_of(value: Any) -> str | None:
    if isinstance(value, ModuleType):
        return value.__name__
    return getattr(value, "__module__", None) if callable(value) else type(value).__module__


def _with_imports(modules: Iterable[str]) -> set[str]:
    """The user's own modules among these, and those that they use in turn."""
    used: set[str] = set()
    pending: list[str | None] = list(modules)
    while pending:
        name = pending.pop()
        if not isinstance(name, str) or name in used or name == "__main__":
            continue
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and not is_installed(file):
            used.add(name)
            pending += map(_module_of, list(vars(sys.modules[name]).values()))
            for node in ast.walk(module_tree(name)):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    pending += [getattr(node, "module", None), *(a.name for a in node.names)]
    return used


def _unlike_source(module: ModuleType, spelled: Collection[str]) -> Iterator[Attribute]:
    """The constants that no longer have the value that the module's source gives them."""
    tree, values = module_tree(module.__name__), vars(module)
    outside = (top for top in tree.body if not isinstance(top, ast.FunctionDef | ast.ClassDef))
    bindings = Counter(bound_name(node) for top in outside for node in ast.walk(top))
    for target, source in (pair for statement in tree.body for pair in _assignments(statement)):
        if (name := bound_name(target)) and name in values and bindings[name] == 1:
            with contextlib.suppress(ValueError, TypeError, SyntaxError):  # it is no literal
                written, now = ast.literal_eval(source), values[name]
                # What is private or starts empty is more often a cache or a log than a setting.
                is_setting = name in spelled or not (name[0] == "_" or written in ([], {}))
                if is_setting and _is_plain(now) and now != written:
                    yield Attribute(module, name)


def _is_plain(value: Any, depth: int = 8) -> bool:
    if type(value) in (list, tuple, set, dict):
        items = value.items() if isinstance(value, dict) else value
        return depth > 0 and all(_is_plain(item, depth - 1) for item in items)
    return isinstance(value, int | float | str | bytes | None)


def _assigned_by(caller: str) -> Iterator[Attribute]:
    """As by ``settings.K = 9``, ``settings.SIZES["a"] = 9`` or ``Settings.k = 9``."""
    scope = getattr(sys.modules.get(caller), "__dict__", {})
    for target, _ in (pair for n in ast.walk(module_tree(caller)) for pair in _assignments(n)):
        names, base = list[str](), target
        while isinstance(base, ast.Attribute | ast.Subscript):
            names = [base.attr, *names] if isinstance(base, ast.Attribute) else []
            base = base.value
        owner = scope.get(base.id) if isinstance(base, ast.Name) else None
        for name in names if isinstance(owner, ModuleType | type) else ():
            if name not in vars(owner):
                break
            if name == names[-1] or not isinstance(vars(owner)[name], ModuleType | type):
                yield Attribute(owner, name)  # type: ignore[arg-type]
                break
            owner = vars(owner)[name]


def module_tree(module: str) -> ast.Module:
    """Empty where the module has no source, as in a notebook."""
    try:
        return ast.parse(inspect.getsource(sys.modules[module]))
    except (KeyError, OSError, TypeError, SyntaxError, ValueError):
        return ast.Module([], [])


def _assignments(statement: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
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
    for index, item in enumerate(target.elts):
        yield from _unpacked(item, sources[index] if len(sources) == len(target.elts) else source)
