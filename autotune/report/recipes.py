"""How to start a real run of a pick."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from autotune.analysis.outcome import Outcome
from autotune.records import Config, Invocation
from autotune.store import Run

PICKS_FOLDER = "picks"


@dataclass(frozen=True)
class Recipe:
    invocation: Invocation
    command: str  # to paste into a shell


def recipes_for(run: Run, outcome: Outcome) -> dict[str, Recipe]:
    """For the baseline and each pick, by name."""
    return {name: _recipe(run, name, config) for name, config in outcome.named_configs().items()}


def _recipe(run: Run, name: str, config: Config) -> Recipe:
    folder = Path(os.path.abspath(run.folder))
    trial_dir = folder / PICKS_FOLDER / name
    invocation = run.space.invocation(config, run.header.seed, trial_dir, speed_trial=False)
    if not invocation.argv:
        return Recipe(invocation, shlex.join(["autotune", "run", str(folder), "--pick", name]))
    return Recipe(invocation, f"cd {shlex.quote(str(run.workdir))} && {invocation.shell_line()}")
