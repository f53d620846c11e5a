"""The commands that start a real run of each pick."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from autotune.agent.overrides.known import SWITCHES
from autotune.config.experiment import with_library_pools
from autotune.config.load import recall_secrets
from autotune.gpu_ids import with_gpu_indices
from autotune.invocation import Invocation
from autotune.records import Config
from autotune.report.edits import LineChange, changed_overrides, line_changes
from autotune.store.run import Run
from autotune.workflows.outcome import Outcome

PICKS_FOLDER = "picks"


@dataclass(frozen=True)
class RunCommand:
    invocation: Invocation
    line: str  # to paste into a shell
    # Where overrides change something: the script's own command, the lines to change for it, and
    # the command that needs no edit.
    own_line: str = ""
    changes: tuple[LineChange, ...] = ()
    unedited_line: str = ""


def run_commands(run: Run, outcome: Outcome) -> dict[str, RunCommand]:
    """The commands of the baseline and of each pick, by name."""
    recall_secrets(run.experiment.asked, run.workdir, run.header.space_file)
    configs = outcome.named_configs()
    return {name: _run_command(run, name, config) for name, config in configs.items()}


def _run_command(run: Run, name: str, config: Config) -> RunCommand:
    folder = Path(os.path.abspath(run.folder))
    trial_dir = folder / PICKS_FOLDER / name
    invocation = run.experiment.invocation(config, run.header.seed, trial_dir, speed_trial=False)
    if run.gpu_ids == "index" and run.experiment.gpus(config):
        invocation = with_gpu_indices(invocation, run.experiment.machine.gpus)
    if any(own.script and own.script.libraries for own in run.measurements):
        invocation = with_library_pools(invocation)
    by_tuner = shlex.join(["autotune", "run", str(folder), "--pick", name])
    if not invocation.argv:
        return RunCommand(invocation, by_tuner)
    own = f"cd {shlex.quote(str(run.workdir))} && {invocation.shell_line()}"
    if not (changed := changed_overrides(run, invocation.overrides)):
        return RunCommand(invocation, own)
    # Without its switches the script is a little slower, but trains alike.
    line = own if all(argument.key in SWITCHES for argument, _ in changed) else by_tuner
    return RunCommand(
        invocation, line, own, tuple(line_changes(run, invocation.overrides)), by_tuner
    )


def how_to_train(command: RunCommand) -> list[str]:
    """The lines that tell a user."""
    if not command.changes:
        return [f"To train: {command.line}"]
    is_needed = command.line != command.own_line
    changes = [f"  {line}" for change in command.changes for line in str(change).splitlines()]
    return [
        f"To train: {command.own_line}",
        "First change these lines:" if is_needed else "For all of the gain, also change these:",
        *changes,
        f"Or, with no edit: {command.unedited_line}",
    ]


def verify_line(folder: Path) -> str:
    return shlex.join(["autotune", "verify", str(folder)])


def next_searches(run: Run) -> list[str]:
    """The lines that end a diagnosis."""
    experiment, file = run.experiment, run.header.space_file
    if file and not experiment.request.space:
        return [f"Next: add a space to {file}, and search it."]
    subject = shlex.quote(os.path.relpath(run.workdir / file)) if file else ""
    if not file and experiment.request.command:
        subject = f"-- {experiment.invocation({}, 0, Path(), speed_trial=False).shell_line()}"
    lines = [
        f"To reach a return sooner: autotune search --target-return auto {subject}",
        f"For more env steps per second: autotune search {subject}",
    ]
    return lines if subject else []
