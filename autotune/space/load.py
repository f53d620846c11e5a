"""Loads a space file, or the keyword arguments that stand for one, and finds its trainer."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from autotune.errors import ConfigError, KeyPath, SpaceError, errors_under, shown, suggest
from autotune.launch import KNOWN_TRAINERS, find_trainer
from autotune.records.measurements import TIME, Machine, TrainerCode
from autotune.space.command_keys import template_text
from autotune.space.experiment import Experiment, target_of
from autotune.space.pasted import literal_value_notices, read_pasted
from autotune.space.request import GIVEN_SAMPLER, Request
from autotune.space.secret_keys import respelled, secrets_of, share_secrets, without_secrets
from autotune.space.values import folded_key, known_keys
from autotune.space.yaml_reader import Document, decoded, read_document

SUFFIXES = (".yaml", ".yml", ".json")

# An override of one of these sections changes the settings that it names, and keeps the others.
_MERGED = ("budget", "measure", "verify")
_FOR_VERIFY = {"verify", "progress"}
_GIVEN_TO_TRAINER = {
    *("command", "trial_args", "flags", "overrides", "environ"),
    *("fixed", "space", "baseline", "config_file"),
}
# As an override, this keeps the further objectives of a file that already has this one.
TO_TARGET = {TIME: "min"}
RUN_FILE = "run.json"
MAX_CONFIG_BYTES = 128 * 1024


@dataclass(frozen=True)
class LoadedSpace:
    """A valid request, which is not yet fitted to a machine."""

    request: Request
    code: TrainerCode
    default_folder: Path
    file: str | None  # relative to the workdir; None if arguments override what verify reads
    source: "_Source"
    notices: tuple[str, ...] = ()  # about input that may not mean what the user expects
    sampler: Any = None  # an Optuna sampler that was passed to the library

    def code_to_run(self) -> TrainerCode:
        """The code, with what a cluster must know in order to choose the files that it sends."""
        request, workdir = self.request, self.code.workdir
        files = [self.source.file and _absolute(self.source.file), self.file]
        if request.config_file and request.flags is None:  # every run is given a copy of it
            files += [request.config_file.path] if secrets_of(request).config_text else []
        paths = (os.path.normpath(os.path.join(workdir, file)) for file in files if file)
        return replace(
            self.code,
            arguments=" ".join(_texts_in(request.model_dump(include=_GIVEN_TO_TRAINER))),
            secret_files=tuple(paths) if secrets_of(request).values else (),
        )

    def fit(self, machine: Machine) -> Experiment:
        """Raises SpaceError for anything that would otherwise fail once trials have started."""
        if self.source.is_stored:
            recall_secrets(self.request, Path(self.code.workdir), self.file)
        with self.source.locating_errors():
            experiment = Experiment(self.request, machine)
            space = experiment.space
            experiment.target.template.refuse_unknown_values(space.fixed)
            if self.source.needs_knobs:
                _ = space.grid  # raises if no config is valid
            space.scale(space.baseline)
            experiment.invocation(space.baseline, 0, Path(self.code.workdir), speed_trial=True)
        return experiment


@dataclass
class _Source:
    """Where the keys of a request came from."""

    file: Path | None
    overrides: Mapping[str, Any]
    needs_knobs: bool = True
    is_stored: bool = False
    document: Document = field(default_factory=lambda: Document({}))

    def read_keys(self) -> dict[str, Any]:
        if self.file is not None:
            self.document = _read(self.file)
        return _merge(self.document.data, self.overrides)

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Raises, for example, ``ppo.yaml:7: space.num_env is not a knob of ppo.``"""
        try:
            yield
        except ConfigError as error:
            key = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in error.path)[1:]
            message = f"{key or 'the file'} {error.message}"
            if self.file is not None and not _is_overridden(error.path, self.overrides):
                line = error.line or self.document.line_of(error.path)
                message = f"{self.file}:{line}: {message}" if line else f"{self.file}: {message}"
            raise SpaceError(message) from None


def load_space(
    file: Path | None,
    overrides: Mapping[str, Any],
    workdir: Path | None = None,
    needs_knobs: bool = True,
) -> LoadedSpace:
    """``overrides`` replace the file's keys of the same names. Raises SpaceError.

    ``workdir`` is given only with keys that a run folder stored, whose command is not read again.
    """
    source = _Source(file, overrides, needs_knobs, is_stored=workdir is not None)
    workdir = _absolute(file.parent if file else workdir or Path())
    notices: list[str] = []
    with source.locating_errors():
        keys, code = source.read_keys(), None
        if names_workdir := keys.get("workdir") is not None:
            workdir = _named_workdir(workdir, keys["workdir"])
        if callable(keys.get("trainer")):
            with errors_under("trainer"):
                code = find_trainer(keys["trainer"], workdir)
            keys["trainer"] = code.id.name
        if sampler := _optuna_sampler(keys.get("sampler")):
            keys["sampler"] = GIVEN_SAMPLER
        request = _validate(keys if source.is_stored else read_pasted(keys, workdir))
        if request.sampler == GIVEN_SAMPLER and not (sampler or source.is_stored):
            raise ConfigError("must be auto, tpe, gp or random.", "sampler")
        request = _with_config_text(request, workdir)
        if needs_knobs and not request.space:
            state = "has no knobs" if "space" in keys else "is missing"
            raise ConfigError(f"{state}. Add a knob, such as batch_size: [32, 64, 128].", "space")
        if request.trainer is None:
            request = _hiding_secrets(request, workdir)
            code, name = target_of(request).find_code(workdir), "command"
            if not source.is_stored:
                passed = target_of(request).template.placeholders
                notices += literal_value_notices(request, passed, source.document.spellings)
        else:
            with errors_under("trainer"):
                code = code or find_trainer(request.trainer, workdir)
            request = _hiding_secrets(request.model_copy(update={"trainer": code.id.name}), workdir)
            name = code.id.name.rpartition(".")[2].rpartition(":")[2]
        code = _with_variables(code, request)
    folder = Path("results", (file.stem if file else name).strip("<>()"))
    sections = {folded_key(key) for key, value in overrides.items() if not isinstance(value, bool)}
    overrides_verify = _FOR_VERIFY & sections and not request.seeks_target
    file_name = os.path.relpath(file, workdir) if file and not overrides_verify else None
    if file and names_workdir and (file.parent / RUN_FILE).exists():
        folder = file.parent  # where a search with no file has written it
    hidden = tuple(map(secrets_of(request).hide, notices))
    return LoadedSpace(request, code, folder, file_name, source, hidden, sampler)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def _optuna_sampler(value: Any) -> Any:
    """Optuna is slow to import, and whoever has made a sampler has imported it."""
    optuna = sys.modules.get("optuna")
    return value if optuna and isinstance(value, optuna.samplers.BaseSampler) else None


def verify_settings(file: Path) -> dict[str, Any]:
    """The sections of a space file that verify reads again. Raises SpaceError."""
    source = _Source(file, {})
    with source.locating_errors():
        written = {name: value for name, value in source.read_keys().items() if name in _FOR_VERIFY}
        return _validate({"command": ["any"], **written}).model_dump(include=_FOR_VERIFY)


def recall_secrets(stored: Request, workdir: Path, space_file: str | None) -> Request:
    """Reads a stored request's secrets from the user's files again, as far as they still exist.

    Returns the request, with its secrets hidden as they are today if the files are unchanged.
    """
    secrets_of(stored).workdir = str(workdir)
    if "<secret" not in repr(stored):
        return stored
    with contextlib.suppress(ConfigError):
        request = stored
        if space_file and os.path.isfile(workdir / space_file):
            keys = _Source(workdir / space_file, {}).read_keys()
            request = _validate(read_pasted(keys, workdir))
        with contextlib.suppress(ConfigError):  # the space file's secrets are of use without it
            request = _with_config_text(request, workdir)
        share_secrets(given := without_secrets(request), stored)
        if secrets_of(updated := respelled(stored, given)) is secrets_of(given):
            return updated
    return stored


def _named_workdir(start: Path, given: Any) -> Path:
    with errors_under("workdir"):
        # The system resolves .. from where a link leads, and so it must be resolved here.
        folder = os.path.realpath(start / os.path.expanduser(template_text(given)))
        if not os.path.isdir(folder):
            raise ConfigError(f"leads to {folder}, which is not a folder.")
    return Path(folder)


def _hiding_secrets(request: Request, workdir: Path) -> Request:
    request = without_secrets(request)
    secrets_of(request).workdir = str(workdir)
    return request


def _with_variables(code: TrainerCode, request: Request) -> TrainerCode:
    """A variable's value is compared on resuming, as a value that a function captures is."""
    if not (digests := target_of(request).template.variable_digests()):
        return code
    return replace(code, captured=(code.captured or {}) | digests)


def _absolute(path: Path) -> Path:
    try:
        return Path(os.path.abspath(path))
    except FileNotFoundError:
        raise SpaceError("The current folder has been deleted. Change to another.") from None


def user_path(path: str | os.PathLike[str]) -> Path:
    if not os.fspath(path):  # most often a shell variable that is not set
        raise SpaceError("A path is empty. Write . for the current folder.")
    try:
        os.stat(expanded := os.path.expanduser(path))
    except ValueError:
        raise SpaceError(
            f"{shown(os.fspath(path))} has a character that no path can have."
        ) from None
    except OSError as error:
        if error.errno in (errno.ENAMETOOLONG, errno.ELOOP, errno.EACCES):
            raise SpaceError(
                f"{shown(os.fspath(path))} cannot be used: {error.strerror}."
            ) from None
    return Path(expanded)


def _read(file: Path) -> Document:
    try:
        if file.exists() and not file.is_file() and not file.is_fifo():
            raise ConfigError("is a folder or a device. Give the path of a space file.")
        if file.suffix in (".py", ".sh"):
            line = f"{'python' if file.suffix == '.py' else 'sh'} {file}"
            raise ConfigError(
                "is a script. Name it in a space file's command, or run "
                f"`autotune search -- {line}` or `autotune diagnose -- {line}`."
            )
        document = read_document(file)
    except FileNotFoundError:
        near = [other.name for other in file.parent.glob("*.y*ml")]
        hint = suggest(file.name, near) or "`autotune init` writes one."
        raise ConfigError(f"does not exist. {hint}") from None
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}.") from None
    if document.data is None:
        raise ConfigError("is empty. `autotune init` writes an example.", line=1)
    return document


def _merge(data: Any, overrides: Mapping[str, Any]) -> dict[str, Any]:
    for given in (data, overrides):
        _refuse_stray_settings(given)
    keys = known_keys(data, Request.model_fields, "a key of a space file")
    for key, value in known_keys(overrides, Request.model_fields, "an argument of search").items():
        if key == "verify" and isinstance(value, bool):
            value = {"enabled": value}
        if key in _MERGED and isinstance(keys.get(key), Mapping) and isinstance(value, Mapping):
            given = set(map(folded_key, value))
            kept = {name: old for name, old in keys[key].items() if folded_key(name) not in given}
            value = {**kept, **value}
        elif value is TO_TARGET and isinstance(keys.get(key), Mapping):
            value = keys[key] if TIME in map(folded_key, keys[key]) else value
        keys[key] = value
    return keys


def _refuse_stray_settings(keys: Any) -> None:
    """Without this check, the error for a top-level ``env`` would suggest ``environ``."""
    for key in keys if isinstance(keys, Mapping) else ():
        if any(key in table.settings for table in KNOWN_TRAINERS.values()):
            raise ConfigError(
                "is a setting of the trainer. Put it under fixed, or under space.", key
            )


def _is_overridden(path: KeyPath, overrides: Mapping[str, Any]) -> bool:
    sections = {folded_key(name): section for name, section in overrides.items()}
    if not path or (key := folded_key(path[0])) not in sections:
        return False
    if key in _MERGED and len(path) > 1 and isinstance(sections[key], Mapping):
        return folded_key(path[1]) in map(folded_key, sections[key])
    return True


def _validate(keys: dict[str, Any]) -> Request:
    try:
        return Request.model_validate(keys)
    except ValidationError as error:
        first = error.errors()[0]
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, ConfigError):
        raise ConfigError(cause.message, *first["loc"], *cause.path)
    if first["type"] == "missing":
        raise ConfigError("is missing. `autotune init` writes an example.", *first["loc"])
    raise ConfigError(f"is not valid: {first['msg']}.", *first["loc"])


def _with_config_text(request: Request, workdir: Path) -> Request:
    """The run folder stores the script's config, so that a pick's copy can be built without it."""
    config = request.config_file
    if config is None:
        return request
    try:
        with (workdir / os.path.expandvars(os.path.expanduser(config.path))).open("rb") as file:
            raw = file.read(MAX_CONFIG_BYTES + 1)
        if len(raw) > MAX_CONFIG_BYTES:
            raise ValueError(f"it is larger than {MAX_CONFIG_BYTES // 1024} KiB")
        text, encoding = decoded(raw)
    except ConfigError as error:
        message = f"names {config.path}, whose line {error.line} {error.message}"
        raise ConfigError(message, "config_file", "path") from None
    except (OSError, ValueError) as error:
        message = f"names {config.path}, which cannot be read: {getattr(error, 'strerror', error)}."
        raise ConfigError(message, "config_file", "path") from None
    read = {"text": text, "encoding": encoding}
    with_text = request.model_copy(update={"config_file": config.model_copy(update=read)})
    if config.text:  # it was stored, and the values of its markers are known by the stored text
        share_secrets(request, with_text)
    return with_text
