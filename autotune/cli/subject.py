"""Tells a bare command from the other things that a subcommand can be given."""

import os
import shutil
import sys
from collections.abc import Sequence
from typing import Any

from autotune.config.load import SUFFIXES, TO_TARGET
from autotune.config.pasted import WithoutPlaceholders
from autotune.errors import SpaceError


def is_command(words: Sequence[str]) -> bool:
    """One word is a command only after ``--``, or if it is a whole line. Raises SpaceError."""
    first = words[0]
    names_file = first.lower().endswith(SUFFIXES)
    if len(words) > 1:
        if names_file:
            raise SpaceError(f"Give one space file, or a command after --. {words[1]} is too much.")
        return True
    if " " in first and not os.path.exists(first):
        program = first.partition(" ")[0]
        return " -" in first or "=" in program or bool(shutil.which(program))
    return sys.argv[-2:-1] == ["--"] and not names_file and bool(shutil.which(first))


def command_keys(words: Sequence[str]) -> dict[str, Any]:
    return {"command": WithoutPlaceholders(words)}


def target_keys(target_return: str | None) -> dict[str, Any]:
    """What ``--target-return`` stands for."""
    if target_return is None:
        return {}
    return {"objectives": TO_TARGET, "verify": {"target_return": target_return}}
