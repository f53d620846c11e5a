"""What ``autotune diagnose`` was pointed at: a space file, or a command as it stands."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from autotune.errors import SpaceError
from autotune.hardware.inventory import describe_machine
from autotune.space.load import SUFFIXES, Loaded, load_space, user_path
from autotune.space.problem import Problem
from autotune.space.values import seconds

# With no file to raise it in, yet short enough for someone who is waiting for a first answer.
_STARTUP_TIMEOUT = "2m"
_LEAST_SEC = 1


def load_subject(words: Sequence[str]) -> tuple[Loaded, Path]:
    """With a folder that does not exist yet."""
    machine = describe_machine()
    if len(words) == 1 and words[0].lower().endswith(SUFFIXES):
        loaded = load_space(user_path(words[0]), {}, machine, needs_knobs=False)
        stem = f"{loaded.default_folder}-diagnosis"
    else:
        keys = {
            "command": [word.replace("{", "{{").replace("}", "}}") for word in words],
            "measure": {"startup_timeout": _STARTUP_TIMEOUT},
        }
        loaded, stem = load_space(None, keys, machine, needs_knobs=False), "results/diagnosis"
    return loaded, next(path for n in count(1) if not (path := Path(f"{stem}-{n}")).exists())


def training_sec(given: str) -> float:
    try:
        value = seconds(given)
    except Problem as problem:
        raise SpaceError(f"--time {problem.message}") from None
    if value < _LEAST_SEC:
        raise SpaceError(f"--time must be at least {_LEAST_SEC} s, not {given}.")
    return value
