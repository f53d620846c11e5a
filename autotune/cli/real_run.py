"""``autotune run``: this process becomes the trainer, so its signals and status are the user's."""

import json
import os
import signal
import sys
from itertools import count
from pathlib import Path
from typing import NoReturn

from autotune.cli.console import complain
from autotune.errors import AutotuneError, SpaceError, suggest
from autotune.hardware.inventory import describe_machine
from autotune.operations import outcome_of
from autotune.records import Config
from autotune.report.learning_words import learning_note
from autotune.space.problem import Problem
from autotune.space.space import Space
from autotune.space.trainer import find_trainer
from autotune.store import Run, write_files
from autotune.trial.launch import trainer_order

RUNS_FOLDER = "runs"
WEIGHTS_FILE = "weights.pt"


def become_trainer(run: Run, pick: str | None, steps: int | None) -> NoReturn:
    outcome = outcome_of(run)
    name = pick or outcome.best_pick
    if name is None:
        raise AutotuneError(f"{run.folder} has nothing to recommend. See `autotune report`.")
    configs = outcome.named_configs()
    if name not in configs:
        raise SpaceError(f"--pick {name} is not a pick of {run.folder}. {suggest(name, configs)}")
    if steps is not None and run.space.request.command:
        raise SpaceError("--steps is for a function or a built-in. A command ends by itself.")
    if not run.workdir.is_dir():
        raise SpaceError(f"The trainer's folder, {run.workdir}, does not exist here.")

    config, given = configs[name], {**run.space.fixed, **configs[name]}
    machine = describe_machine()
    if given.get("num_gpus", 0) > len(machine.gpus):
        raise SpaceError(
            f"{name} takes {given['num_gpus']} GPU(s), and here are {len(machine.gpus)}."
        )
    runs = Path(os.path.abspath(run.folder), RUNS_FOLDER)
    trial_dir = next(path for n in count(1) if not (path := runs / f"{name}-{n}").exists())
    try:
        here = Space(run.space.asked, machine)  # the cards may be others than the search's
        invocation = here.invocation(config, run.header.seed, trial_dir, speed_trial=False)
        argv = list(invocation.argv) or _function_argv(run, given, steps, trial_dir)
    except Problem as problem:
        raise SpaceError(f"{'.'.join(map(str, problem.path)) or 'trainer'} {problem}") from None
    write_files(invocation)
    shown = invocation.shell_line() if invocation.argv else json.dumps(given)
    note = f"\n{learning_note(outcome, outcome.picks[name])}" if name in outcome.picks else ""
    complain(f"Running {name}: {shown}{note}")
    os.chdir(run.workdir)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, {**os.environ, **invocation.environ})
    except OSError as error:
        raise SpaceError(f"{argv[0]} cannot be started: {error.strerror}.") from None


def _function_argv(run: Run, config: Config, steps: int | None, trial_dir: Path) -> list[str]:
    if run.header.import_name is None:
        raise SpaceError(
            f"The trainer {run.header.trainer.name} cannot be imported, so only your own code can "
            "run it: train(autotune.load(DIR).best, autotune.Meter())."
        )
    trainer = find_trainer(run.header.import_name, run.workdir)
    order = {**trainer_order(trainer), "config": config, "seed": run.header.seed, "steps": steps}
    module = "autotune.trial.worker_process"
    if trainer.is_built_in:
        module, order["weights"] = "autotune.cli.built_in_run", str(trial_dir / WEIGHTS_FILE)
    program = (
        "import json, sys; order = json.loads(sys.argv[1]); sys.path[:] = order['path']; "
        f"from {module} import real_run; real_run(order)"
    )
    return [sys.executable, "-P", "-c", program, json.dumps(order)]
