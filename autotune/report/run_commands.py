"""The commands that start a real run of each pick."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from autotune.config.load import recall_secrets
from autotune.invocation import Invocation
from autotune.records import Config
from autotune.store.run import Run
from autotune.workflows.outcome import Outcome

PICKS_FOLDER = "picks"


@dataclass(frozen=True)
class RunCommand:
    invocation: Invocation
    line: str  # to paste into a shell


def run_commands(run: Run, outcome: Outcome) -> dict[str, RunCommand]:
    """The commands of the baseline and of each pick, by name."""
    recall_secrets(run.experiment.asked, run.workdir, run.header.space_file)
    configs = outcome.named_configs()
    return {name: _run_command(run, name, config) for name, config in configs.items()}


def _run_command(run: Run, name: str, config: Config) -> RunCommand:
    folder = Path(os.path.abspath(run.folder))
    trial_dir = folder / PICKS_FOLDER / name
    invocation = run.experiment.invocation(config, run.header.seed, trial_dir, speed_trial=False)
    if not invocation.argv:
        return RunCommand(invocation, shlex.join(["autotune", "run", str(folder), "--pick", name]))
    line = f"cd {shlex.quote(str(run.workdir))} && {invocation.shell_line()}"
    return RunCommand(invocation, line)
