"""``search`` and ``load``. The command line is a thin layer over the same functions."""

import contextlib
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from autotune.analysis.outcome import Outcome, assess
from autotune.analysis.trials import Trial
from autotune.attach.channel import TRIAL_VARIABLE
from autotune.errors import AutotuneError, SpaceError
from autotune.hardware.inventory import describe_machine, with_cpu_load
from autotune.hardware.nvml import find_cards
from autotune.records import Measurement
from autotune.report.outputs import write_outputs
from autotune.report.words import measurement_line
from autotune.result import Result
from autotune.space.load import Loaded, load_space, user_path
from autotune.space.space import Space
from autotune.store import RUN_FILE, Run, open_journal, read_run
from autotune.study.progress import Listener, Step
from autotune.study.search import Search
from autotune.trial.runner import LocalRunner

_logger = logging.getLogger("autotune")

_MAX_SEED = 2**31 - 1


def search(
    trainer: Callable[..., object] | str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    seed: int | None = None,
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
    loaded = load_space(file, keys, describe_machine(find_cards()))
    folder = loaded.default_folder if out is None else user_path(out)
    run, outcome = run_search(loaded, folder, seed, _LogListener())
    for finding in outcome.findings:
        _logger.warning("%s: %s", finding.code, finding.message)
    return Result(run, outcome)


def load(folder: str | os.PathLike[str]) -> Result:
    """The result in a run folder. Needs neither the trainer nor a GPU, and writes nothing."""
    run = read_run(user_path(folder))
    return Result(run, assess(run.space, run.measurements))


def run_search(
    loaded: Loaded, folder: Path, seed: int | None, listener: Listener
) -> tuple[Run, Outcome]:
    """However the search ends, its outputs are written for what was measured."""
    if TRIAL_VARIABLE in os.environ:
        raise AutotuneError(
            "autotune.search was called inside a trial, and would start searches without end. "
            "Call it outside the trainer. In a module that the trials import, put it under "
            '`if __name__ == "__main__":`.'
        )
    if seed is not None and not (isinstance(seed, int) and 0 <= seed <= _MAX_SEED):
        raise SpaceError(f"seed must be a whole number from 0 to {_MAX_SEED}, not {seed!r}.")
    space = loaded.space
    if not (folder / RUN_FILE).exists():
        space = Space(space.asked, with_cpu_load(space.machine))
    with open_journal(folder, space, loaded.trainer, seed) as journal:
        for notice in (*space.notices, *stored_notices(journal.run)):
            listener.notice(notice)
        runner = LocalRunner(loaded.trainer, find_cards().allowed, folder)
        try:
            with contextlib.closing(runner):
                Search(journal, runner, listener).run()
        except BaseException:
            with contextlib.suppress(AutotuneError):  # the first error is the one to tell
                rebuild_outputs(journal.run)
            raise
        return journal.run, rebuild_outputs(journal.run)


def rebuild_outputs(run: Run) -> Outcome:
    outcome = assess(run.space, run.measurements)
    write_outputs(run, outcome)
    return outcome


def stored_notices(run: Run) -> list[str]:
    notices = [f"{run.folder} holds {len(run.measurements)} measurement(s)."] * bool(
        run.measurements
    )
    first, now = run.header.history[0].versions, run.header.history[-1].versions
    if changed := [
        f"{n} {first[n]} to {now[n]}" for n in first if now.get(n, first[n]) != first[n]
    ]:
        notices.append(f"Since its first, {', '.join(changed)}: they may not compare.")
    if run.unreadable_lines:
        notices.append(f"{run.unreadable_lines} torn or damaged line(s) in it are passed over.")
    return notices


def _is_space_file(trainer: object, keys: Mapping[str, Any]) -> bool:
    if not isinstance(trainer, str):
        return isinstance(trainer, os.PathLike)
    return "space" not in keys or trainer.lower().endswith((".yaml", ".yml", ".json"))


class _LogListener:
    def notice(self, message: str) -> None:
        _logger.info("%s", message)

    def started(self, step: Step) -> None:
        pass

    def finished(self, step: Step, measurement: Measurement, trial: Trial) -> None:
        _logger.info("%s", measurement_line(step.label, measurement, trial))
