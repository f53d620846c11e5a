"""Runs tasks one by one, outside any workflow."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from autotune.config.experiment import Experiment
from autotune.config.load import LoadedSpace
from autotune.execution.job import make_job
from autotune.execution.local.backend import LocalBackend
from autotune.execution.sensors.machine import describe_machine
from autotune.execution.tasks import Task
from autotune.records import Measurement
from autotune.store.journal import open_journal


@contextmanager
def measuring(loaded: LoadedSpace) -> Iterator[Callable[[Task], Measurement]]:
    with tempfile.TemporaryDirectory() as out, closing(LocalBackend()) as backend:
        backend.load_trainer(loaded.code, Path(out))
        with open_journal(Path(out), fitted(loaded), loaded.code, 0) as journal:
            yield lambda task: backend.measure(make_job(task, journal))


def fitted(loaded: LoadedSpace) -> Experiment:
    return loaded.fit(describe_machine())
