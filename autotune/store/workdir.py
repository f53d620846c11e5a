"""Finds the trainer's folder from a run folder, either of which may have been moved or copied."""

import contextlib
import json
import os
import shlex
from collections.abc import Callable
from pathlib import Path


def find_workdir(
    folder: Path, relative: str, absolute: str | None, holds_trainer: Callable[[Path], bool]
) -> Path:
    """``relative`` and ``absolute`` say where it was when the search last ran.

    If the whole project has moved, the relative path still leads to the trainer. If only the run
    folder has, that path may lead to another project, whose script must not be run.
    """
    beside = Path(os.path.abspath(folder / relative))
    original = Path(absolute or _from_summary(folder, relative) or beside)
    return beside if beside == original or holds_trainer(beside) else original


def _from_summary(folder: Path, relative: str) -> str | None:
    """Format 1 stored no absolute path, but the baseline's command in its summary shows one."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        command = json.loads((folder / "summary.json").read_bytes())["baseline"]["command"]
        words = shlex.split(command)
        path = words[1] if words[0] == "cd" else os.path.normpath(f"{words[2]}/{relative}")
        return path if os.path.isdir(path) else None
    return None
