"""Finds the trainer that a request names, and its identity, without running any of its code."""

import ast
import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from autotune.errors import suggest
from autotune.records import Trainer, TrainerId
from autotune.space.digest import bound_name, callable_digest, module_digest
from autotune.space.problem import Problem, shown
from autotune.trainers.knobs import BUILT_INS

_NOT_ASYNC = "is an async function. Give a plain one that calls asyncio.run."
_FORMS = "A trainer of your own is train.py:train or package.module:train."


def find_trainer(given: Any, workdir: Path) -> Trainer:
    """Raises Problem, for the key ``trainer``."""
    if isinstance(given, str):
        trainer = _from_name(given.strip(), workdir)
        return replace(trainer, import_name=trainer.id.name)
    for built_in in BUILT_INS.values():
        if getattr(given, "__module__", None) == built_in.module:
            return find_trainer(built_in.name, workdir)
    return _from_callable(given, workdir)


def _from_name(name: str, workdir: Path) -> Trainer:
    if built_in := BUILT_INS.get(name.lower()):
        return Trainer(TrainerId(built_in.name), str(workdir), "train", module=built_in.module)
    place, _, function = name.rpartition(":")
    if not place or not function.isidentifier():
        if name.endswith(".py"):
            raise Problem(f"{name} names no function. Did you mean {name}:train?")
        raise Problem(f"{shown(name)} is not built in. {suggest(name, BUILT_INS)} {_FORMS}")
    is_file = place.endswith(".py")
    path = _find_file(place, workdir) if is_file else _find_module(place, workdir)
    tree = _parse(path, function) if path.suffix == ".py" else ast.Module([], [])
    trainer_id = TrainerId(f"{os.path.normpath(place)}:{function}", module_digest(tree))
    trainer = Trainer(trainer_id, str(workdir), function, source_files=(str(path),))
    return replace(trainer, file=str(path)) if is_file else replace(trainer, module=place)


def _find_file(place: str, workdir: Path) -> Path:
    path = workdir / os.path.expanduser(place)
    if not os.path.isfile(path):
        neighbours = [file.name for file in path.parent.glob("*.py")]
        hint = suggest(path.name, neighbours) if len(neighbours) < 1000 else ""
        raise Problem(f"names {place}, but there is no file {path}. {hint}".strip())
    return path


def _find_module(name: str, workdir: Path) -> Path:
    """Part by part, since importlib would import each package on the way."""
    top, *rest = name.split(".")
    spec = None
    if top.isidentifier():
        spec = PathFinder.find_spec(top, [str(workdir)])
        if (spec is None or spec.origin is None) and top != "__main__":
            spec = find_spec(top) or spec
    for part in rest:
        folders = list(spec.submodule_search_locations or ()) if spec else []
        spec = PathFinder.find_spec(part, folders)
    if spec is None or spec.origin is None:
        raise Problem(f"names the module {name}, which is neither installed nor in {workdir}.")
    return Path(spec.origin)


def _parse(path: Path, function: str) -> ast.Module:
    try:
        tree = ast.parse(path.read_bytes(), path.name)
    except (SyntaxError, ValueError, OSError) as error:
        raise Problem(f"cannot be read: {error}.") from None
    if any(isinstance(node, ast.AsyncFunctionDef) and node.name == function for node in tree.body):
        raise Problem(_NOT_ASYNC)
    defined = {bound_name(node) for node in ast.walk(tree)}
    if not {function, "*", "__getattr__"} & defined:
        functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
        hint = suggest(function, functions)
        raise Problem(f"names {function}, which {path.name} does not define. {hint}".strip())
    return tree


def _from_callable(train: Callable[..., object], workdir: Path) -> Trainer:
    import cloudpickle

    if inspect.iscoroutinefunction(train):
        raise Problem(_NOT_ASYNC)
    try:
        inspect.signature(train).bind("config", "meter")
    except TypeError:
        raise Problem(f"must be a function of (config, meter), not {shown(train)}.") from None
    except ValueError:
        pass  # it has no signature to check
    try:
        pickled = cloudpickle.dumps(train)
    except Exception as error:
        raise Problem(
            f"cannot be sent to a trial's process: {error}. "
            "Create such objects inside the function."
        ) from None
    inner = train
    while isinstance(inner, functools.partial):
        inner = inner.func
    name = getattr(inner, "__qualname__", type(inner).__qualname__).replace(".<locals>", "")
    if name in BUILT_INS:
        name += "()"
    digest = callable_digest(train, home=getattr(inner, "__module__", ""))
    module = inspect.getmodule(train)
    trainer = Trainer(TrainerId(name, digest), str(workdir), pickled=pickled)
    if module and module.__name__ != "__main__" and getattr(module, name, None) is train:
        files = (module.__file__,) if getattr(module, "__file__", None) else ()
        return replace(trainer, import_name=f"{module.__name__}:{name}", source_files=files)  # type: ignore[arg-type]
    return trainer
