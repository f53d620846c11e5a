"""Runs tasks one by one, outside any workflow."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from autotune.records.measurements import Measurement
from autotune.runner.job import make_job
from autotune.runner.local.backend import LocalBackend
from autotune.runner.sensors.host import describe_machine
from autotune.runner.tasks import Task
from autotune.space.experiment import Experiment
from autotune.space.load import LoadedSpace
from autotune.store.journal import open_journal


@contextmanager
def measuring(loaded: LoadedSpace) -> Iterator[Callable[[Task], Measurement]]:
    with tempfile.TemporaryDirectory() as out, closing(LocalBackend()) as backend:
        backend.load_trainer(loaded.code, Path(out))
        with open_journal(Path(out), fitted(loaded), loaded.code, 0) as journal:
            yield lambda task: backend.measure(make_job(task, journal))


def fitted(loaded: LoadedSpace) -> Experiment:
    return loaded.fit(describe_machine())
