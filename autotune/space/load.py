"""Turns a space file, or the keyword arguments that stand for one, into a checked space."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from autotune.errors import SpaceError, suggest
from autotune.records import Machine, Trainer
from autotune.space.problem import KeyPath, Problem
from autotune.space.request import Request
from autotune.space.script import find_script, with_config_text
from autotune.space.space import Space
from autotune.space.trainer import find_trainer
from autotune.space.values import own_keys
from autotune.space.yaml_reader import Document, read_document
from autotune.trainers.knobs import BUILT_INS

SUFFIXES = (".yaml", ".yml", ".json")

# Sections of settings: an override changes the settings that it names, and keeps the others.
_MERGED = ("budget", "measure", "verify")
_FOR_VERIFY = {"verify", "progress"}


@dataclass(frozen=True)
class Loaded:
    space: Space
    trainer: Trainer
    default_folder: Path
    file: str | None = None  # its name, unless arguments override what verify would read there


def load_space(
    file: Path | None,
    overrides: Mapping[str, Any],
    machine: Machine,
    workdir: Path = Path(),
    needs_knobs: bool = True,
) -> Loaded:
    """``overrides`` are keys of the file, and take its place. Raises SpaceError."""
    document = Document({})
    try:
        if file is not None:
            document = _read(file)
        keys = _merge(document.data, overrides)
        workdir = Path(os.path.abspath(file.parent if file else workdir))
        trainer = None
        if callable(keys.get("trainer")):
            trainer = _trainer(keys["trainer"], workdir)
            keys["trainer"] = trainer.id.name
        request = _validate(keys)
        if needs_knobs and not request.space:
            state = "has no knobs" if "space" in keys else "is missing"
            raise Problem(f"{state}. Add a knob, such as batch_size: [32, 64, 128].", "space")
        request = with_config_text(request, workdir)
        if request.command:
            trainer = find_script(request, workdir)
        else:
            trainer = trainer or _trainer(request.trainer, workdir)
            request = request.model_copy(update={"trainer": trainer.id.name})
        space = Space(request, machine)
        # Their problems must show before any trial starts.
        _ = (
            space.grid if needs_knobs else None,
            space.scale(space.baseline),
            space.invocation(space.baseline, 0, workdir, True),
        )
    except Problem as problem:
        overridden = _is_overridden(problem.path, overrides)
        raise SpaceError(_locate(problem, None if overridden else file, document)) from None
    name = file.stem if file else trainer.id.name.rpartition(".")[2].rpartition(":")[2]
    return Loaded(
        space,
        trainer,
        Path("results", "command" if request.command and not file else name.strip("<>()")),
        file.name if file and not _FOR_VERIFY & set(map(str.lower, overrides)) else None,
    )


def verify_settings(file: Path) -> dict[str, Any]:
    """The sections of a space file that verify reads anew. Raises SpaceError."""
    document = Document({})
    try:
        document = _read(file)
        keys = _merge(document.data, {})
        own = {name: keys[name] for name in _FOR_VERIFY if name in keys}
        return _validate({"command": "any", **own}).model_dump(include=_FOR_VERIFY)
    except Problem as problem:
        raise SpaceError(_locate(problem, file, document)) from None


def user_path(path: str | os.PathLike[str]) -> Path:
    if not os.fspath(path):  # most often a shell variable that is not set
        raise SpaceError("A path is empty. Write . for the current folder.")
    return Path(os.path.expanduser(path))


def _read(file: Path) -> Document:
    try:
        if file.exists() and not file.is_file() and not file.is_fifo():
            raise Problem("is a folder or a device. Give the path of a space file.")
        if file.suffix in (".py", ".sh"):
            raise Problem(
                "is a script. Name it in a space file's command, or run "
                f"`autotune diagnose -- {'python' if file.suffix == '.py' else 'sh'} {file}`."
            )
        document = read_document(file)
    except FileNotFoundError:
        near = [other.name for other in file.parent.glob("*.y*ml")]
        hint = suggest(file.name, near) or "`autotune init` writes one."
        raise Problem(f"does not exist. {hint}") from None
    except OSError as error:
        raise Problem(f"cannot be read: {error.strerror}.") from None
    if document.data is None:
        raise Problem("is empty. `autotune init` writes an example.", line=1)
    return document


def _merge(data: Any, overrides: Mapping[str, Any]) -> dict[str, Any]:
    for given in (data, overrides):
        _refuse_stray_settings(given)
    keys = own_keys(data, Request.model_fields, "a key of a space file")
    for key, value in own_keys(overrides, Request.model_fields, "an argument of search").items():
        if key in _MERGED and isinstance(keys.get(key), Mapping) and isinstance(value, Mapping):
            kept = {name: item for name, item in keys[key].items() if name.lower() not in value}
            value = {**kept, **value}
        keys[key] = value
    return keys


def _refuse_stray_settings(keys: Any) -> None:
    """A guess from the spelling would take env for environ."""
    for key in keys if isinstance(keys, Mapping) else ():
        if any(key in built_in.settings for built_in in BUILT_INS.values()):
            raise Problem("is a setting of the trainer. Put it under fixed, or under space.", key)


def _is_overridden(path: KeyPath, overrides: Mapping[str, Any]) -> bool:
    if not path or path[0] not in overrides:
        return False
    section = overrides[str(path[0])]
    if path[0] in _MERGED and len(path) > 1 and isinstance(section, Mapping):
        return path[1] in section
    return True


def _trainer(given: Any, workdir: Path) -> Trainer:
    try:
        return find_trainer(given, workdir)
    except Problem as problem:
        raise problem.under("trainer") from None


def _validate(keys: dict[str, Any]) -> Request:
    try:
        return Request.model_validate(keys)
    except ValidationError as error:
        first = error.errors()[0]
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, Problem):
        raise cause.under(*first["loc"])
    if first["type"] == "missing":
        raise Problem("is missing. `autotune init` writes an example.", *first["loc"])
    raise Problem(f"is not valid: {first['msg']}.", *first["loc"])


def _locate(problem: Problem, file: Path | None, document: Document) -> str:
    """As in ``ppo.yaml:7: space.num_env is not a knob of ppo. Did you mean num_envs?``"""
    subject = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in problem.path)[1:]
    sentence = f"{subject or 'the file'} {problem.message}"
    if file is None:
        return sentence
    line = problem.line or document.line_of(problem.path)
    return f"{file}:{line}: {sentence}" if line else f"{file}: {sentence}"
