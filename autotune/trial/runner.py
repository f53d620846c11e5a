"""Runs measurements on this machine, one at a time."""

import shutil
from itertools import count
from pathlib import Path

from autotune.errors import AutotuneError
from autotune.hardware.nvml import Card
from autotune.records import Job, Measurement, Stage, Status, Trainer
from autotune.space.digest import files_digest
from autotune.space.space import Space
from autotune.trial.keeper import Keeper
from autotune.trial.launch import Launcher
from autotune.trial.nodes import OneMachine
from autotune.trial.preflight import preflight
from autotune.trial.supervisor import supervise


class LocalRunner(OneMachine):
    def __init__(self, trainer: Trainer, cards: tuple[Card, ...], run_folder: Path) -> None:
        self._trainer, self._cards, self._run_folder = trainer, cards, run_folder
        self._processes: tuple[Keeper, Launcher] | None = None
        self._numbers = count()
        self._fork_has_worked = False
        self._source_digest = files_digest(trainer.source_files)

    def preflight(self, space: Space) -> None:
        preflight(space, self._trainer)

    def measure(self, job: Job) -> Measurement:
        if self._processes is None:
            keeper = Keeper()
            self._processes = keeper, Launcher(keeper, self._trainer)
        keeper, launcher = self._processes
        exploring = job.stage is Stage.EXPLORE
        if not exploring:
            launcher.close_templates()
        first = self._run(job, keeper, launcher, warm=exploring)
        if not first.warm_start or (launcher.may_fork and not self._may_be_the_fork(first)):
            return first
        # A config is never blamed for what the fork did to it.
        fresh = self._run(job, keeper, launcher, warm=False)
        if fresh.ok:
            launcher.stop_forking()
        return fresh

    def close(self) -> None:
        if self._processes:
            keeper, launcher = self._processes
            try:
                launcher.close_templates()
            finally:
                keeper.close()

    def _refuse_an_edited_trainer(self) -> None:
        if files_digest(self._trainer.source_files) != self._source_digest:
            raise AutotuneError(
                f"{' or '.join(self._trainer.source_files)} was edited during the search, so the "
                "last measurement is not kept. Undo the edit and run again to resume, or start a "
                "new folder with --out."
            )

    def _may_be_the_fork(self, warm: Measurement) -> bool:
        self._fork_has_worked = self._fork_has_worked or warm.ok
        suspicious = warm.status in (Status.CRASHED, Status.TIMED_OUT)
        return suspicious and (not self._fork_has_worked or "fork" in warm.reason.lower())

    def _run(self, job: Job, keeper: Keeper, launcher: Launcher, warm: bool) -> Measurement:
        # A short name, since trainers make sockets in their TMPDIR and those paths are limited.
        folder = keeper.scratch / str(next(self._numbers))
        try:
            folder.mkdir()
            cards, run_folder = self._cards, self._run_folder
            measurement = supervise(job, keeper, launcher, cards, folder, run_folder, warm)
            self._refuse_an_edited_trainer()
            if measurement.ok or measurement.warm_start:
                launcher.learn_from(folder)
            return measurement
        except OSError as error:
            raise AutotuneError(
                f"A trial could not be started: {error}. Finished measurements are kept: "
                "run the search again to resume."
            ) from error
        finally:
            shutil.rmtree(folder, ignore_errors=True)
