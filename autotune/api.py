"""``search``, ``verify`` and ``load``."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from autotune.config.load import SUFFIXES, load_space, user_path
from autotune.discovery.search import search_command
from autotune.discovery.space_files import folder_for, load_bare
from autotune.execution.planner import ProgressUpdate
from autotune.operations import run_search, run_verify
from autotune.records import Measurement
from autotune.result import Result
from autotune.store.run import Run, read_run
from autotune.workflows.outcome import Outcome, assess

_logger = logging.getLogger("autotune")

# The searched functions, by run folder. A folder cannot name a closure or a notebook's function.
_functions: dict[Path, Callable[..., object]] = {}


def search(
    trainer: Callable[..., object] | str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    ray: str | None = None,
    jobs: int = 1,
    **keys: Any,
) -> Result:
    """Search, confirm and write the report. Called again, it resumes, or returns at once.

    Progress goes to the logger ``autotune``, at level INFO.

    Args:
        trainer: the path of a space file; or a function ``train(config, meter)``; or a trainer's
            name, such as ``"dqn"`` or ``"train.py:train"``, with ``space=``; or nothing,
            with ``command=``. A command with no ``space`` has its knobs found.
        out: the run folder. By default ``results/`` and the name of the file, script or trainer.
        seed: for the sampler and the trials. By default the folder's own, or 0.
        ray: the address of a Ray cluster, or ``"auto"``, to run the trials on its nodes.
        jobs: how many learning runs may go side by side on this machine. Speed trials never do.
        **keys: the keys of a space file. With a file, they take the place of its own. ``sampler``
            may also be any Optuna sampler.

    Raises:
        SpaceError: the request is wrong. No trial has started.
        ResumeError: the folder belongs to another trainer, ``fixed`` or machine, or is in use.
        TrainerError: the baseline failed.
    """
    if trainer is None and "command" in keys and "space" not in keys:
        bare = load_bare(keys)
        folder = folder_for(bare) if out is None else user_path(out)
        return _logged(*search_command(bare, keys, folder, _LogListener(), seed, ray, jobs=jobs))
    if _is_space_file(trainer, keys):
        file = user_path(trainer)  # type: ignore[arg-type]
    else:
        file, keys = None, {**keys, "trainer": trainer}
    loaded = load_space(file, keys)
    folder = loaded.default_folder if out is None else user_path(out)
    run, outcome = run_search(loaded, folder, _LogListener(), seed, ray, jobs=jobs)
    if callable(trainer):
        _functions[run.folder.resolve()] = trainer
    return _logged(run, outcome)


def verify(folder: str | os.PathLike[str], *, ray: str | None = None, jobs: int = 1) -> Result:
    """Train the baseline and the finalists of a search for real, and compare their learning.

    The settings are those of the search's ``verify`` key. Called again, it resumes, or returns at
    once. For a function that cannot be imported, call ``search`` in the same process first.
    ``ray`` and ``jobs`` are as in ``search``.

    Raises:
        SpaceError: the trainer cannot be found, or its output has no pattern for returns.
        ResumeError: the folder holds no search, is in use, or the trainer or machine has changed.
        TrainerError: the baseline failed, or reports no episode returns.
    """
    path = user_path(folder)
    function = _functions.get(path.resolve())
    return _logged(*run_verify(path, _LogListener(), ray, function, jobs))


def load(folder: str | os.PathLike[str]) -> Result:
    """The result in a run folder. Needs neither the trainer nor a GPU, and writes nothing."""
    run = read_run(user_path(folder))
    return Result(run, assess(run))


def _logged(run: Run, outcome: Outcome) -> Result:
    for finding in outcome.findings:
        level = logging.WARNING if finding.is_problem else logging.INFO
        _logger.log(level, "%s: %s", finding.code, finding.message)
    return Result(run, outcome)


def _is_space_file(trainer: object, keys: Mapping[str, Any]) -> bool:
    if not isinstance(trainer, str):
        return isinstance(trainer, os.PathLike)
    return "space" not in keys or trainer.lower().endswith(SUFFIXES)


class _LogListener:
    def notice(self, message: str) -> None:
        _logger.info("%s", message)

    def started(self, progress: ProgressUpdate) -> None:
        pass

    def finished(self, line: str, measurement: Measurement) -> None:
        _logger.info("%s", line)
