"""The interface between a workflow, which decides what to run, and the executor, which runs it."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from autotune.errors import AutotuneError, TrainerError
from autotune.execution.backend import OutOfTime
from autotune.execution.tasks import Task
from autotune.records import Config, Measurement
from autotune.store.journal import Journal
from autotune.store.run import Run
from autotune.text import plain_lines


@dataclass(frozen=True)
class ProgressUpdate:
    """What is shown while a run is under way."""

    label: str  # as in "trial 4" or "round 2, baseline"
    seconds_left: float | None  # an estimate, for the whole workflow
    is_upper_bound: bool = False
    best_so_far: str = ""


class Listener(Protocol):
    def notice(self, message: str) -> None: ...

    def started(self, progress: ProgressUpdate) -> None: ...

    def finished(self, line: str, measurement: Measurement) -> None: ...


@dataclass
class RunState:
    """What planners decide by: the stored runs, and what this invocation is doing."""

    journal: Journal
    listener: Listener
    nodes: list[str]
    clock: Callable[[], float] = time.monotonic
    setup_sec: float = 0.0  # what this invocation had taken before it could start a run
    running: dict[str, Task] = field(default_factory=dict)  # by node
    lost: list[Task] = field(default_factory=list)  # tasks whose node died under them
    # It is told of each config that a search finds to be the best so far, and may widen the space.
    on_best: "Callable[[RunState, Config], None] | None" = None
    sampler: Any = None  # an Optuna sampler of the user's own
    waited_sec: float = 0.0  # for how long the user had waited when the workflow began

    @property
    def run(self) -> Run:
        return self.journal.run

    def retire(self, node: str, why: str) -> None:
        """Gives the node no more tasks. Raises AutotuneError if it was the last one."""
        self.nodes.remove(node)
        if not self.nodes:
            raise AutotuneError(
                f"The last node, {node}, cannot go on: {why}. Finished measurements are kept: "
                "run again to resume."
            )
        self.listener.notice(
            f"Node {node} is left out from here on, and others do its work: {why}."
        )

    def retire_for_baseline(self, failure: Measurement) -> None:
        reason = failure.reason.rstrip(".")
        self.retire(failure.node, f"the baseline failed there ({reason}; see {failure.log})")


TaskType = TypeVar("TaskType", bound=Task)
ResultType = TypeVar("ResultType", bound=Measurement)


class Planner(ABC, Generic[TaskType, ResultType]):
    """One stage of a workflow. The executor asks it for tasks until it has none for any node."""

    @abstractmethod
    def next_task(self, node: str) -> TaskType | None:
        """Raises OutOfTime to end the stage once the running tasks are done."""

    @abstractmethod
    def progress(self, task: TaskType) -> ProgressUpdate:
        """Called as the task starts."""

    @abstractmethod
    def describe(self, task: TaskType, measurement: ResultType) -> str:
        """The line that announces a measurement, which has just been stored."""

    @abstractmethod
    def review(self, task: TaskType, measurement: ResultType) -> None:
        """Called after the announcement. Raises TrainerError if the workflow cannot go on."""

    def cut_off(self, task: TaskType) -> ResultType:
        """The record of a run that met its deadline. Raises OutOfTime to store nothing."""
        raise OutOfTime

    def ran_out_of_time(self) -> None:
        """Called if OutOfTime ended the stage."""


# A workflow yields its stages. It is resumed after each, so that it can see what that measured.
Workflow = Callable[[RunState], Iterator[Planner[Any, Any]]]


def baseline_error(failure: Measurement, folder: Path, lines_shown: int = 15) -> TrainerError:
    log = folder / failure.log
    message = [f"The baseline failed ({failure.status}): {failure.reason}"]
    with contextlib.suppress(OSError):
        if output := plain_lines(log.read_bytes())[2:]:  # after the command and the config
            message += ["Its last lines:", *(f"  {line[:300]}" for line in output[-lines_shown:])]
    return TrainerError("\n".join([*message, f"Log: {log}"]))
