"""``search``, ``verify`` and ``load``."""

import logging
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from autotune.analysis.outcome import Outcome
from autotune.analysis.trials import Trial
from autotune.operations import outcome_of, run_search, run_verify
from autotune.records import Measurement
from autotune.report.words import measurement_line
from autotune.result import Result
from autotune.sites import Site, at_site
from autotune.space.load import SUFFIXES, load_space, user_path
from autotune.store import Run, read_run
from autotune.study.progress import Step

_logger = logging.getLogger("autotune")

# By run folder. A folder cannot name a closure, or a function of a script or a notebook.
_functions: dict[Path, Callable[..., object]] = {}


def search(
    trainer: Callable[..., object] | str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    ray: str | None = None,
    **keys: Any,
) -> Result:
    """Search, confirm and write the report. Called again, it resumes, or returns at once.

    Progress goes to the logger ``autotune``, at level INFO.

    Args:
        trainer: the path of a space file; or a function ``train(config, meter)``; or a trainer's
            name, such as ``"dqn"`` or ``"train.py:train"``, with ``space=``; or nothing,
            with ``command=``.
        out: the run folder. By default ``results/`` and the file's stem or the trainer's name.
        seed: for the sampler and the trials. By default the folder's own, or 0.
        ray: the address of a Ray cluster, or ``"auto"``, to run the trials on its nodes.
        **keys: the keys of a space file. With a file, they take the place of its own.

    Raises:
        SpaceError: the request is wrong. No trial has started.
        ResumeError: the folder belongs to another trainer, ``fixed`` or machine, or is in use.
        TrainerError: the baseline failed.
    """
    if _is_space_file(trainer, keys):
        file = user_path(trainer)  # type: ignore[arg-type]
    else:
        file, keys = None, {**keys, "trainer": trainer}
    given = None if out is None else user_path(out)

    def work(site: Site) -> tuple[Run, Outcome]:
        loaded = site.load(partial(load_space, file, keys), given)
        return run_search(site, loaded, given or loaded.default_folder, seed, _LogListener())

    run, outcome = at_site(ray, work)
    if callable(trainer):
        _functions[run.folder.resolve()] = trainer
    return _logged(run, outcome)


def verify(folder: str | os.PathLike[str], *, ray: str | None = None) -> Result:
    """Train the baseline and the finalists of a search for real, and compare their learning.

    The settings are those of the search's ``verify`` key. Called again, it resumes, or returns at
    once. For a function that cannot be imported, call ``search`` in the same process first.
    ``ray`` is as in ``search``.

    Raises:
        SpaceError: the trainer cannot be found, or its output has no pattern for returns.
        ResumeError: the folder holds no search, is in use, or the trainer or machine has changed.
        TrainerError: the baseline failed, or reports no episode returns.
    """
    path = user_path(folder)
    function = _functions.get(path.resolve())
    return _logged(*at_site(ray, lambda site: run_verify(site, path, _LogListener(), function)))


def load(folder: str | os.PathLike[str]) -> Result:
    """The result in a run folder. Needs neither the trainer nor a GPU, and writes nothing."""
    run = read_run(user_path(folder))
    return Result(run, outcome_of(run))


def _logged(run: Run, outcome: Outcome) -> Result:
    for finding in outcome.findings:
        level = logging.WARNING if finding.is_warning else logging.INFO
        _logger.log(level, "%s: %s", finding.code, finding.message)
    return Result(run, outcome)


def _is_space_file(trainer: object, keys: Mapping[str, Any]) -> bool:
    if not isinstance(trainer, str):
        return isinstance(trainer, os.PathLike)
    return "space" not in keys or trainer.lower().endswith(SUFFIXES)


class _LogListener:
    def notice(self, message: str) -> None:
        _logger.info("%s", message)

    def started(self, step: Step) -> None:
        pass

    def finished(self, step: Step, measurement: Measurement, trial: Trial | None) -> None:
        _logger.info("%s", measurement_line(step.label, step.config, measurement, trial))
