"""``autotune init``: writes a space file to start from, and its schema."""

from pathlib import Path

from autotune.cli.console import show, show_on_stderr
from autotune.config.schema import schema_text
from autotune.errors import ConfigError, SpaceError
from autotune.execution.sensors.machine import describe_machine
from autotune.targets import find_trainer
from autotune.targets.starter_files import SCHEMA_FILE, STARTERS, starter_file


def write_starter(trainer: str) -> None:
    try:
        name = trainer.strip().lower()
        if name not in STARTERS:
            name = find_trainer(trainer, Path.cwd()).id.name
        text = starter_file(name, describe_machine())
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
