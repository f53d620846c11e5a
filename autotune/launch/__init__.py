"""What is run: a command, a function or a built-in trainer, behind the ``Target`` interface."""

from collections.abc import Callable, Mapping
from pathlib import Path

from autotune.launch.built_in import BuiltInTarget
from autotune.launch.command import CommandTarget
from autotune.launch.function import FunctionTarget, pickle_function
from autotune.launch.output_formats import OutputFormat
from autotune.launch.placeholders import InvocationTemplate
from autotune.launch.target import Target
from autotune.records.measurements import TrainerCode
from autotune.records.settings import SettingsTable
from autotune.trainers.knobs import BUILT_INS

# The trainers whose settings are known in advance, by the name that `trainer:` gives them.
KNOWN_TRAINERS: Mapping[str, SettingsTable] = BUILT_INS


def make_target(
    trainer: str | None, template: InvocationTemplate, output_format: OutputFormat | None = None
) -> Target:
    """With no ``trainer``, the template's command is the target. This reads no file."""
    if trainer is None:
        return CommandTarget(template, output_format)
    if built_in := BUILT_INS.get(trainer.lower()):
        return BuiltInTarget(built_in, template)
    return FunctionTarget(trainer, template)


def find_trainer(given: str | Callable[..., object], workdir: Path) -> TrainerCode:
    """The code of a function, given as an object or by its name. Raises ConfigError."""
    if not isinstance(given, str):
        module = getattr(given, "__module__", None)
        name = next((name for name, known in BUILT_INS.items() if known.module == module), None)
        if name is None:
            return pickle_function(given, workdir)
        given = name
    return make_target(given.strip(), InvocationTemplate()).find_code(workdir)
