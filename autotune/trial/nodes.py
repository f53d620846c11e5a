"""What the study asks of whatever runs its jobs: this machine, or the nodes of a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from autotune.records import Job, Measurement
from autotune.space.space import Space


class OutOfTime(Exception):
    """The job's deadline came first. That says nothing about the config, so nothing is stored."""


@dataclass(frozen=True)
class NodeLost:
    """The job's node is gone, and takes no further job."""

    reason: str
    had_begun: bool = True  # or else the node was gone before the job reached it


End = Measurement | OutOfTime | NodeLost


class Runner(Protocol):
    """A node runs one job at a time. Nothing is started before the first job."""

    def nodes(self) -> Sequence[str]: ...

    def preflight(self, space: Space) -> None:
        """Raises SpaceError for what a built-in trainer could not run there."""

    def start(self, job: Job) -> None:
        """On ``job.node``, which must be idle."""

    def finish(self) -> tuple[Job, End]:
        """Waits for the next job to end. A failing trainer gives a measurement too."""

    def close(self) -> None:
        """Leaves no process and no temporary file."""


class OneMachine(ABC):
    """A runner whose one node has no name, and does its work while it is waited for."""

    @abstractmethod
    def measure(self, job: Job) -> Measurement:
        """Raises OutOfTime at the job's deadline."""

    def nodes(self) -> Sequence[str]:
        return ("",)

    def start(self, job: Job) -> None:
        self._job = job

    def finish(self) -> tuple[Job, End]:
        try:
            return self._job, self.measure(self._job)
        except OutOfTime as stop:
            return self._job, stop
