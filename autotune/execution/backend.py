"""The interface of whatever runs jobs: this machine, or the nodes of a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from autotune.execution.job import Job
from autotune.records import Machine, Measurement, Preflight, TrainerCode


class OutOfTime(Exception):
    """A task's deadline came before its end."""


@dataclass(frozen=True)
class NodeLost:
    """The job's node is gone, and takes no further job."""

    reason: str
    had_begun: bool = True  # False if the node was gone before the job reached it


JobEnd = Measurement | OutOfTime | NodeLost


class Backend(ABC):
    """The methods are called in the order in which they stand. A node runs one job at a time."""

    notices: Sequence[str] = ()  # for the user, about the nodes
    notify: Callable[[str], None] = staticmethod(lambda _: None)  # for what a first job turns up

    @abstractmethod
    def machine(self, stored: Machine | None) -> Machine:
        """The hardware of each node. ``stored`` is that of the folder which is being resumed."""

    @abstractmethod
    def load_trainer(self, code: TrainerCode, run_folder: Path) -> None:
        """Sets the trainer of the coming jobs, and the folder to which their logs go."""

    @abstractmethod
    def preflight(self, check: Preflight) -> None:
        """Raises SpaceError if the check refuses the trainer."""

    def with_background_load(self, machine: Machine) -> Machine:
        """Adds the machine's background load, where that can be measured before the first run."""
        return machine

    @abstractmethod
    def nodes(self) -> Sequence[str]: ...

    @abstractmethod
    def start(self, job: Job) -> None:
        """Starts the job on its task's node, which must be idle."""

    @abstractmethod
    def finish(self) -> tuple[str, JobEnd]:
        """Waits for the next job to end, and returns its node. A crash is a measurement too."""

    @abstractmethod
    def close(self) -> None:
        """Leaves no process and no temporary file. It may be called more than once."""
