"""Reads the arguments of ``autotune diagnose``: a space file or a command, and the time."""

from collections.abc import Sequence
from pathlib import Path

from autotune.cli.subject import command_keys, is_command
from autotune.config.load import SUFFIXES, LoadedSpace, load_space, user_path
from autotune.config.values import seconds
from autotune.errors import ConfigError, SpaceError
from autotune.store.disk import unused_path

# For a bare command. Shorter than a space file's default, since someone waits for the answer.
_STARTUP_TIMEOUT = "2m"
_LEAST_SEC = 1


def load_subject(words: Sequence[str]) -> tuple[LoadedSpace, Path]:
    """Also returns a run folder that does not exist yet."""
    if words[0].lower().endswith(SUFFIXES) and not is_command(words):
        loaded = load_space(user_path(words[0]), {}, needs_knobs=False)
        stem = f"{loaded.default_folder}-diagnosis"
    else:
        keys = command_keys(words) | {"measure": {"startup_timeout": _STARTUP_TIMEOUT}}
        loaded, stem = load_space(None, keys, needs_knobs=False), "results/diagnosis"
    return loaded, unused_path(Path(stem))


def training_sec(given: str) -> float:
    try:
        value = seconds(given)
    except ConfigError as error:
        raise SpaceError(f"--time {error.message}") from None
    if value < _LEAST_SEC:
        raise SpaceError(f"--time must be at least {_LEAST_SEC} s, not {given}.")
    return value
