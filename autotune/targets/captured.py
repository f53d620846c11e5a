"""Digests of what is sent to a trial with a function: its code, and each value that it captures.

The pickle's own bytes would not do. They hold line numbers, file names and memory addresses, and
the order of a set, so they differ between two starts of the same script.
"""

import contextlib
import copyreg
import dis
import hashlib
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

from autotune.targets.digest import RECENT_SEC, global_names
from autotune.targets.module_state import Attribute, changed_attributes
from autotune.targets.volatile import steady_globals, steady_part

# What Python adds to a class by itself.
_CLASS_MACHINERY = (
    *("__doc__", "__firstlineno__", "__dict__", "__weakref__", "__slotnames__", "_abc_impl"),
    *("__annotations__", "__dataclass_fields__", "__dataclass_params__", "__static_attributes__"),
)


def module_attributes(train: Callable[..., object], home: str) -> list[Attribute]:
    """What the caller has changed in the modules that the function uses. ``home`` defines it."""
    walk = _Walk(options=set())
    walk.digest(train)
    return changed_attributes(home, walk.modules, walk.names)


def captured_digests(
    train: Callable[..., object], attributes: Iterable[Attribute] = ()
) -> dict[str, str]:
    """By the name of each variable or bound argument, so that a change can be named."""
    named = {own.label: steady_part(own.value, own.source) for own in attributes}
    while isinstance(train, partial):
        positional = {f"argument {place}": value for place, value in enumerate(train.args, 1)}
        named = {**positional, **train.keywords, **named}
        train = train.func
    if isinstance(train, FunctionType) and not _is_importable(train):
        named = {**_variables(train), **named}
    else:
        named["the trainer"] = train
    # Parsed options are compared where any of the code that is sent names them.
    first = _Walk(options=set())
    first.digest([train, named])
    return {name: _Walk(first.names).digest(value) for name, value in named.items()}


class _Walk:
    """Goes through a value as cloudpickle does, but in an order that depends on its content."""

    def __init__(self, options: set[str]) -> None:
        self.names: set[str] = set()  # every global and attribute that the code spells
        self.modules: set[str] = set()  # those that are sent by name, or a part of which is
        self._options = options
        self._seen: dict[int, object] = {}

    def digest(self, value: Any) -> str:
        total, pending = hashlib.sha256(), [value]
        while pending:
            value = pending.pop()
            if isinstance(value, float) and abs(value - time.time()) < RECENT_SEC:
                total.update(b"the time")
            elif type(value) in (bytes, bytearray):
                total.update(value)
            elif type(value) in (int, float, complex, bool, str, type(None)):
                total.update(f"{value!a},".encode())
            elif type(value) is tuple or id(value) not in self._seen:
                self._seen[id(value)] = value  # held, so that its id is not used again
                parts = list(self._parts(value))
                total.update(f"({type(value).__name__} {len(parts)}".encode())
                pending += reversed(parts)
        return total.hexdigest()[:16]

    def _parts(self, value: Any) -> Iterable[Any]:
        if type(value) in (list, tuple):
            return list(value)
        if type(value) is dict:
            return value.items()
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return [value.__name__]
        if isinstance(value, FunctionType | type) and _is_importable(value):
            self.modules.add(value.__module__)
            return [value.__module__, value.__qualname__]
        if isinstance(value, FunctionType):
            return [value.__code__, _variables(value)]
        if isinstance(value, type):
            own = {k: v for k, v in vars(value).items() if k not in _CLASS_MACHINERY}
            return [value.__bases__, sorted(own.items())]
        if isinstance(value, CodeType):
            self.names.update(value.co_names, (c for c in value.co_consts if isinstance(c, str)))
            steps = dis.get_instructions(value)
            self.modules.update(step.argval for step in steps if step.opname == "IMPORT_NAME")
            return [value.co_code, value.co_names, value.co_consts]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, Namespace):  # which also holds the search's own options
            return [(name, own) for name, own in vars(value).items() if name in self._options]
        return _state(value)


def _state(value: Any) -> list[Any]:
    """What pickle takes of an object."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        # A network's weights are drawn anew at each start, and are not what a trial measures.
        content = None if value.requires_grad else value.tolist()
        return [str(value.dtype), tuple(value.shape), content]
    with contextlib.suppress(Exception):  # cloudpickle has its own way for a few kinds
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        parts = [reduced] if isinstance(reduced, str) else reduced
        return [list(part) if isinstance(part, Iterator) else part for part in parts]
    return []


def _variables(function: FunctionType) -> dict[str, Any]:
    code, scope = function.__code__, function.__globals__
    names = global_names(code) - _only_added_to(code)
    variables = {name: scope[name] for name in sorted(names) if name in scope}
    variables = steady_globals(variables, function.__module__)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            variables[name] = cell.cell_contents
    arguments = code.co_varnames[: code.co_argcount]
    variables |= zip(reversed(arguments), reversed(function.__defaults__ or ()), strict=False)
    return variables | (function.__kwdefaults__ or {})


def _only_added_to(code: CodeType) -> set[str]:
    """Globals that the code only appends to. Such a log grows, but cannot affect a trial."""
    appended: set[str] = set()
    read: set[str] = set()
    for this, following in pairwise(dis.get_instructions(code)):
        if this.opname == "LOAD_GLOBAL":
            is_append = following.opname in ("LOAD_ATTR", "LOAD_METHOD")
            (appended if is_append and following.argval == "append" else read).add(this.argval)
    inner = (global_names(item) for item in code.co_consts if isinstance(item, CodeType))
    return appended - read.union(*inner)


def _is_importable(value: FunctionType | type) -> bool:
    """Such a function or class is sent by its name, and its file is among the loaded ones."""
    found: Any = sys.modules.get(value.__module__) if value.__module__ != "__main__" else None
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value
