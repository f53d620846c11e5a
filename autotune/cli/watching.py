"""Carries out long work in the terminal: progress, then the result, also after Ctrl-C."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from autotune.analysis.outcome import Outcome
from autotune.cli.console import complain, show
from autotune.cli.progress import progress_display
from autotune.errors import AutotuneError
from autotune.operations import outcome_of
from autotune.report.terminal import result_view
from autotune.store import Run, read_run
from autotune.study.progress import Listener


def watch(
    work: Callable[[Listener], tuple[Run, Outcome]], folder: Path, resumes: bool = True
) -> Outcome:
    try:
        with progress_display() as listener:
            run, outcome = work(listener)
    except KeyboardInterrupt:
        with contextlib.suppress(AutotuneError):
            run = read_run(folder)
            show(result_view(run, outcome_of(run)))
        complain("Interrupted." + " Run the same command again to resume." * resumes)
        raise
    show(result_view(run, outcome))
    return outcome
