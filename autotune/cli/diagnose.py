"""Reads the arguments of ``autotune diagnose``: a space file or a command, and the time."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from autotune.cli.subject import command_keys, is_command
from autotune.config.load import SUFFIXES, LoadedSpace, load_space, user_path
from autotune.config.values import seconds
from autotune.errors import ConfigError, SpaceError
from autotune.store.disk import unused_path

if TYPE_CHECKING:
    from autotune.workflows.outcome import Outcome

# For a bare command. Shorter than a space file's default, since someone waits for the answer.
_STARTUP_TIMEOUT = "2m"
_LEAST_SEC = 1


def load_subject(words: Sequence[str]) -> tuple[LoadedSpace, Path]:
    """Also returns a run folder that does not exist yet."""
    if _is_file(words):
        loaded = load_space(user_path(words[0]), {}, needs_knobs=False)
        stem = f"{loaded.default_folder}-diagnosis"
    else:
        keys = command_keys(words) | {"measure": {"startup_timeout": _STARTUP_TIMEOUT}}
        loaded, stem = load_space(None, keys, needs_knobs=False), "results/diagnosis"
    return loaded, unused_path(Path(stem))


def next_command(words: Sequence[str], outcome: "Outcome") -> str:
    experiment = outcome.experiment
    if _is_file(words):
        subject = shlex.join(words) if experiment.request.space else ""
    else:  # as it was typed, but with no secret
        subject = f"-- {experiment.invocation({}, 0, Path(), speed_trial=False).shell_line()}"
    if not subject:
        return f"Next: add a space to {words[0]}, and search it."
    return (
        f"To reach a return sooner: autotune search --target-return auto {subject}\n"
        f"For more env steps per second: autotune search {subject}"
    )


def _is_file(words: Sequence[str]) -> bool:
    return words[0].lower().endswith(SUFFIXES) and not is_command(words)


def training_sec(given: str) -> float:
    try:
        value = seconds(given)
    except ConfigError as error:
        raise SpaceError(f"--time {error.message}") from None
    if value < _LEAST_SEC:
        raise SpaceError(f"--time must be at least {_LEAST_SEC} s, not {given}.")
    return value
