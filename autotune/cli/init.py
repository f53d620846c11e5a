"""``autotune init``: writes a space file to start from, and its schema."""

import os
from collections.abc import Sequence
from pathlib import Path

from autotune.cli.console import show, show_on_stderr
from autotune.cli.subject import command_keys, is_command, target_keys
from autotune.errors import ConfigError, SpaceError
from autotune.launch import find_trainer
from autotune.launch.starter_files import SCHEMA_FILE, STARTERS, starter_file
from autotune.runner.sensors.host import describe_machine
from autotune.space.schema import schema_text


def write_starter(words: Sequence[str], target_return: str | None) -> None:
    try:
        if os.path.lexists("space.yaml"):
            raise FileExistsError
        text = (
            _of_command(words, target_return)
            if is_command(words)
            else _of_trainer(words[0], target_return)
        )
        with open("space.yaml", "x", encoding="utf-8") as file:
            file.write(text)
    except ConfigError as error:
        raise SpaceError(f"The trainer {error.message}") from None
    except FileExistsError:
        raise SpaceError("space.yaml exists already. Move it away to get a new one.") from None
    except OSError as error:
        raise SpaceError(f"space.yaml cannot be written: {error.strerror}.") from None
    try:
        Path(SCHEMA_FILE).write_text(schema_text(), encoding="utf-8")
    except OSError as error:  # the space file works without it
        show_on_stderr(f"{SCHEMA_FILE}, for editors, cannot be written: {error.strerror}.")
    show("Wrote space.yaml. Next: autotune search space.yaml")


def _of_trainer(trainer: str, target_return: str | None) -> str:
    if target_return is not None:
        raise SpaceError("--target-return is for a command here. Give it to `autotune search`.")
    name = trainer.strip().lower()
    if name not in STARTERS:
        name = find_trainer(trainer, Path.cwd()).id.name
    return starter_file(name, describe_machine())


def _of_command(words: Sequence[str], target_return: str | None) -> str:
    from autotune.cli.progress import progress_display
    from autotune.discover.space_files import load_bare, starter_text

    bare = load_bare(command_keys(words) | target_keys(target_return))
    with progress_display() as listener:
        return f"# yaml-language-server: $schema={SCHEMA_FILE}\n{starter_text(bare, listener)}"
