"""What is sent to a trial with a function, and its digests.

That is its code, each value that it captures, and what the caller has changed in its own modules,
which a trial would import unchanged.

The pickle's own bytes would not do as a digest. They hold line numbers, file names, memory
addresses and the order of a set, so they differ between two starts of the same script.

One digest, ``EVERYTHING``, covers all that is sent. The digests of single values name what has
changed. Run folders store them, so a change in how one is computed keeps a folder from resuming.
"""

import ast
import contextlib
import copyreg
import dis
import hashlib
import inspect
import operator
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

from autotune.launch.digest import bound_name, global_names
from autotune.launch.loaded_files import is_installed

EVERYTHING = "all that is sent"

# What Python adds to a class by itself.
_CLASS_MACHINERY = (
    *("__doc__", "__firstlineno__", "__dict__", "__weakref__", "__slotnames__", "_abc_impl"),
    *("__annotations__", "__dataclass_fields__", "__dataclass_params__", "__static_attributes__"),
)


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


def module_attributes(train: Callable[..., object], home: str) -> list[Attribute]:
    """What the caller has changed in the modules that the function uses. ``home`` defines it."""
    walk = _Walk(options=set())
    walk.digest(train)
    used, spelled = _with_imports(walk.modules), walk.names
    found = [item for name in sorted(used) for item in _unlike_source(sys.modules[name], spelled)]
    for caller in dict.fromkeys([home, "__main__"]):
        # A trial imports the function's own module, if it can, and so repeats its assignments.
        if caller not in used:
            found += [item for item in _assigned_by(caller) if _module_of(item.owner) in used]
    return list({item.label: item for item in found}.values())


def captured_digests(
    train: Callable[..., object], attributes: Iterable[Attribute] = ()
) -> dict[str, str]:
    """By the name of each variable or bound argument, so that a change can be named."""
    changed = {item.label: item.value for item in attributes}
    named, inner = dict(changed), train
    while isinstance(inner, partial):
        positional = {f"argument {place}": value for place, value in enumerate(inner.args, 1)}
        named = {**positional, **inner.keywords, **named}
        inner = inner.func
    if isinstance(inner, FunctionType) and not _is_importable(inner):
        named = {**_variables(inner), **named}
    else:
        named["the trainer"] = inner
    # Parsed options are compared where any of the code that is sent names them.
    first = _Walk(options=set())
    first.digest([inner, named])
    digests = {name: _Walk(first.names).digest(value) for name, value in named.items()}
    return digests | {EVERYTHING: _exact_digest([train, changed])}


def _exact_digest(value: Any) -> str:
    first = _ExactWalk(set(), set())
    first.digest(value)
    return _ExactWalk(first.names, first.names_used_whole).digest(value)


class _Walk:
    """Goes through a value as cloudpickle does, but in an order that depends on its content."""

    def __init__(self, options: set[str]) -> None:
        self.names: set[str] = set()  # every global and attribute that the code spells
        self.modules: set[str] = set()  # those that are sent by name, or a part of which is
        self._options = options
        # Each value is held, so that its id is not used again, with its place in the walk.
        self._seen: dict[int, tuple[int, object]] = {}

    def digest(self, value: Any) -> str:
        total, pending = hashlib.sha256(), [value]
        while pending:
            value = pending.pop()
            if (text := self._text(value)) is not None:
                total.update(text)
                continue
            self._seen.setdefault(id(value), (len(self._seen), value))
            parts = list(self._parts(value))
            total.update(f"({type(value).__name__} {len(parts)}".encode())
            pending += reversed(parts)
        return total.hexdigest()[:16]

    def _text(self, value: Any) -> bytes | None:
        """None for a value whose parts are to be walked."""
        if type(value) in (bytes, bytearray):
            return bytes(value)
        if type(value) in (int, float, complex, bool, str, type(None)):
            return f"{value!a},".encode()
        return b"" if type(value) is not tuple and id(value) in self._seen else None

    def _member_digest(self, member: Any) -> str:
        """It must not depend on earlier members, since a set's order differs at each start."""
        known = len(self._seen)
        digest = self.digest(member)
        while len(self._seen) > known:
            self._seen.popitem()
        return digest

    def _parts(self, value: Any) -> Iterable[Any]:
        if type(value) in (list, tuple):
            return list(value)
        if type(value) is dict:
            return value.items()
        if isinstance(value, set | frozenset):
            return sorted(map(self._member_digest, value))
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return [value.__name__]
        if isinstance(value, FunctionType | type) and _is_importable(value):
            self.modules.add(value.__module__)
            return [value.__module__, value.__qualname__]
        if isinstance(value, FunctionType):
            return [value.__code__, _variables(value)]
        if isinstance(value, type):
            members = {k: v for k, v in vars(value).items() if k not in _CLASS_MACHINERY}
            return [value.__bases__, sorted(members.items())]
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
            return [(name, item) for name, item in vars(value).items() if name in self._options]
        return _state(value)


class _ExactWalk(_Walk):
    """Also takes in what ``_Walk`` passes over."""

    def __init__(self, options: set[str], names_used_whole: set[str]) -> None:
        super().__init__(options)
        # The variables and attributes that the code uses otherwise than to read an attribute.
        self.names_used_whole = names_used_whole

    def _text(self, value: Any) -> bytes | None:
        text = super()._text(value)
        if text is None:
            return None
        return b"%d:%b" % (len(text), text) if text else b"@%d" % self._place(value)

    def _place(self, value: Any) -> int:
        return self._seen.get(id(value), (-1,))[0]

    def _parts(self, value: Any) -> Iterable[Any]:
        if type(value) is dict:
            return [(name, self._as_read(name, item)) for name, item in value.items()]
        if isinstance(value, partial):
            positional = zip(_parameters(value.func, len(value.args)), value.args, strict=True)
            return [value.func, dict(positional), value.keywords, vars(value)]
        if isinstance(value, Namespace):
            unread = _options_of_search() - self._options
            return [{name: item for name, item in vars(value).items() if name not in unread}]
        parts = list(super()._parts(value))
        if isinstance(value, CodeType):
            self._note_uses(value)
            counts = value.co_argcount, value.co_kwonlyargcount
            arguments = value.co_varnames[: sum(counts)]
            return [*parts, counts, arguments, value.co_freevars, value.co_exceptiontable]
        if isinstance(value, type) and not _is_importable(value):
            return [*parts, value.__name__, type(value)]
        more = _passed_over(value, parts)
        # A built-in function is pickled by a name, which other modules may have too.
        return [*parts, *more, value.__module__ if inspect.isbuiltin(value) else None]

    def _as_read(self, name: Any, value: Any) -> Any:
        """Of parsed options that the code only reads one by one, those that it names."""
        is_named = name in self._options and name not in self.names_used_whole
        if isinstance(value, Namespace) and is_named:
            return {key: item for key, item in vars(value).items() if key in self._options}
        return value

    def _note_uses(self, code: CodeType) -> None:
        self.names.update(code.co_varnames, code.co_freevars)
        steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
        for this, following in pairwise(steps):
            if "LOAD_" in this.opname and this.opname not in ("LOAD_CONST", "LOAD_CLOSURE"):
                # Newer Pythons load two variables in one step.
                names = this.argval if isinstance(this.argval, tuple) else (this.argval,)
                reads_one = following.opname == "LOAD_ATTR" and following.argval[0] != "_"
                self.names_used_whole.update(names[:-1] if reads_one else names)


def _passed_over(value: Any, parts: list[Any]) -> list[Any]:
    """What cloudpickle sends of a value beside these parts."""
    import cloudpickle

    if isinstance(value, ModuleType):
        is_importable = value.__name__ in sys.modules
        items = () if is_importable else vars(value).items()
        return [item for item in items if not item[0].startswith("__")]
    if isinstance(value, FunctionType):
        items = () if _is_importable(value) else vars(value).items()
        # What a decorator wraps is in its closure too.
        return [item for item in items if item[0] != "__wrapped__"]
    if not parts and (reduce := cloudpickle.Pickler.dispatch_table.get(type(value))):
        return list(reduce(value))
    return []


def _parameters(function: Any, count: int) -> list[Any]:
    """The names of the first parameters, or their places where the code is not sent."""
    names: tuple[str, ...] = ()
    if isinstance(function, FunctionType) and not _is_importable(function):
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
    return [*names, *range(count)][:count]


def _options_of_search() -> set[str]:
    """The attributes that the script reads for the settings of a search, such as its budget."""
    calls = (node for node in ast.walk(_module_tree("__main__")) if isinstance(node, ast.Call))
    searches = (call for call in calls if ast.unparse(call.func).rpartition(".")[2] == "search")
    settings = (given for call in searches for given in call.keywords if given.arg != "trainer")
    nodes = (node for given in settings for node in ast.walk(given))
    return {node.attr for node in nodes if isinstance(node, ast.Attribute)}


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
            for node in ast.walk(_module_tree(name)):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    pending += [getattr(node, "module", None), *(a.name for a in node.names)]
    return used


def _unlike_source(module: ModuleType, spelled: Collection[str]) -> Iterator[Attribute]:
    """The constants that no longer have the value that the module's source gives them."""
    tree, values = _module_tree(module.__name__), vars(module)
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
    for target, _ in (pair for n in ast.walk(_module_tree(caller)) for pair in _assignments(n)):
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


def _module_tree(module: str) -> ast.Module:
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
