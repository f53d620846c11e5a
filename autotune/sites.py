"""Where trials run: on this machine, or on the like nodes of a Ray cluster."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from autotune.attach.channel import TRIAL_VARIABLE
from autotune.errors import AutotuneError, SpaceError
from autotune.hardware.inventory import describe_machine, with_cpu_load
from autotune.hardware.nvml import find_cards
from autotune.records import Gpu, Job, Machine, Measurement, Trainer
from autotune.space.load import Loaded
from autotune.space.space import Space
from autotune.store import RUN_FILE, read_run
from autotune.trial.nodes import OneMachine, Runner

if TYPE_CHECKING:  # it needs Ray
    from autotune.cluster.members import Members

_Result = TypeVar("_Result")


class Site(Protocol):
    notices: list[str]

    def load(self, load: Callable[[Machine], Loaded], folder: Path | None) -> Loaded:
        """The space, fitted to the machine that will run it. No folder means the default one."""

    def before_first_trial(self, machine: Machine) -> Machine:
        """With what others were doing on it."""

    def runner(self, trainer: Trainer, folder: Path) -> Runner: ...


@contextlib.contextmanager
def open_site(ray: str | None) -> Iterator[Site]:
    _refuse_recursion()
    if ray is None:
        yield _ThisMachine()
        return
    if not isinstance(ray, str):
        raise SpaceError(f'ray must be an address, as in "10.0.0.1:6379", or "auto", not {ray!r}.')
    from autotune.cluster.connection import connected

    with connected(ray.strip()):
        from autotune.cluster.members import Members

        with contextlib.closing(Members()) as members:
            members.enlist()
            yield _Cluster(members)


def at_site(ray: str | None, work: Callable[[Site], _Result]) -> _Result:
    """As with ``open_site``, but work that is already done returns without joining the cluster."""
    if ray is not None:
        _refuse_recursion()
        with contextlib.suppress(_NodesNeeded, SpaceError):
            return work(_NoSite())
    with open_site(ray) as site:
        return work(site)


class _NodesNeeded(Exception):
    pass


class _NoSite(OneMachine):
    """Stands for the machine of a run folder, until something has to run."""

    def __init__(self) -> None:
        self.notices: list[str] = []

    def load(self, load: Callable[[Machine], Loaded], folder: Path | None) -> Loaded:
        # Only the folder's name is wanted, so the space is given all the cards it could ask for.
        folder = (
            folder or load(replace(describe_machine(), gpus=(Gpu("", ""),) * 64)).default_folder
        )
        if not (folder / RUN_FILE).exists():
            raise _NodesNeeded
        return load(read_run(folder).header.machine)

    def before_first_trial(self, machine: Machine) -> Machine:
        raise _NodesNeeded

    def runner(self, trainer: Trainer, folder: Path) -> Runner:
        return self

    def preflight(self, space: Space) -> None:
        raise _NodesNeeded

    def measure(self, job: Job) -> Measurement:
        raise _NodesNeeded

    def close(self) -> None:
        pass


class _ThisMachine:
    def __init__(self) -> None:
        self.notices: list[str] = []

    def load(self, load: Callable[[Machine], Loaded], folder: Path | None) -> Loaded:
        return load(describe_machine())

    def before_first_trial(self, machine: Machine) -> Machine:
        return with_cpu_load(machine)

    def runner(self, trainer: Trainer, folder: Path) -> Runner:
        from autotune.trial.runner import LocalRunner

        return LocalRunner(trainer, find_cards().allowed, folder)


class _Cluster:
    def __init__(self, members: "Members") -> None:
        self._members = members
        self.notices = [f"Node {n} is left out: {why}." for n, why in members.left_out.items()]
        if not members.machines:
            raise AutotuneError(" ".join(["The cluster has no node to run on.", *self.notices]))

    def load(self, load: Callable[[Machine], Loaded], folder: Path | None) -> Loaded:
        from autotune.cluster.hardware import choose, in_words, unlike

        machines = self._members.machines
        folder = folder or load(choose(machines, None)).default_folder
        stored = read_run(folder).header.machine if (folder / RUN_FILE).exists() else None
        chosen = choose(machines, stored)
        others = {name: why for name, own in machines.items() if (why := unlike(chosen, own))}
        self._members.dismiss(others)
        names = ", ".join(self._members.machines)
        self.notices[:0] = [f"Running on {names}, each with {in_words(chosen)}."]
        self.notices += [f"Node {name} is left out: {why}." for name, why in others.items()]
        return load(chosen)

    def before_first_trial(self, machine: Machine) -> Machine:
        return machine  # Ray is starting its own processes there. Each run notes others' load.

    def runner(self, trainer: Trainer, folder: Path) -> Runner:
        from autotune.cluster.runner import RayRunner

        return RayRunner(self._members, trainer, folder)


def _refuse_recursion() -> None:
    if TRIAL_VARIABLE in os.environ:
        raise AutotuneError(
            "autotune was called inside a trial, and would start trials without end. "
            "Call it outside the trainer. In a module that the trials import, put it under "
            '`if __name__ == "__main__":`.'
        )
