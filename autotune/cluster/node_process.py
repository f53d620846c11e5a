"""The process that measures on a node, as the tuner's own does on one machine.

It stands between Ray's worker and the keeper, because Ray kills a worker's children along with
it, and the keeper must live to end the trial.
"""

import contextlib
import os
import shutil
import signal
import sys
import threading
import time
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path

from autotune.cluster.shipment import Shipment, gather
from autotune.errors import AutotuneError, SpaceError
from autotune.hardware import host
from autotune.hardware.inventory import describe_machine
from autotune.hardware.nvml import find_cards
from autotune.records import GIB, Job, Machine, Measurement, Trainer
from autotune.space.request import Request
from autotune.space.space import Space
from autotune.store import write_files
from autotune.trial.keeper import Keeper
from autotune.trial.nodes import OutOfTime
from autotune.trial.runner import LocalRunner

_PARENT_POLL_SEC = 0.25
# Ray kills its workers when 5% of the RAM is left, so a trial is stopped before that.
_SPARE_RAM_SHARE = 0.08


@dataclass(frozen=True)
class Returned:
    end: Measurement | OutOfTime
    log: bytes
    files: dict[str, bytes] = field(default_factory=dict)  # from the trial's own folder


class Node:
    """The driver calls a card by its place in the node's list, since each node has others."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack, self._cards = stack, find_cards()
        self._uuids = {str(place): card.uuid for place, card in enumerate(self._cards.allowed)}

    def describe(self) -> Machine:
        machine = describe_machine()
        gpus = tuple(replace(gpu, uuid=str(place)) for place, gpu in enumerate(machine.gpus))
        free_gib = round(host.available_ram_bytes() / GIB, 1)
        return replace(machine, gpus=gpus, ram_free_before_gib=free_gib)

    def receive(self, shipment: Shipment, trainer: Trainer) -> None:
        # A keeper removes its scratch folder however this process ends.
        scratch = self._stack.enter_context(contextlib.closing(Keeper())).scratch
        self._copy, self._run_folder = shipment.unpack(scratch / "shipped"), scratch / "run"
        sys.path[:0] = map(self._copy.moved, shipment.import_path)
        workdir, file = map(self._copy.moved, (trainer.workdir, trainer.file))
        trainer = replace(trainer, workdir=workdir, file=file, source_files=())
        runner = LocalRunner(trainer, self._cards.allowed, self._run_folder)
        self._runner = self._stack.enter_context(contextlib.closing(runner))

    def ping(self) -> None:
        pass

    def preflight(self, request: Request, machine: Machine) -> None:
        self._runner.preflight(Space(request, machine))

    def measure(self, job: Job, seconds_left: float | None) -> Returned:
        deadline = None if seconds_left is None else time.monotonic() + seconds_left
        folder, log = self._run_folder / "trial", self._run_folder / job.log
        own = replace(self._at_home(job, folder), deadline=deadline)
        self._run_folder.mkdir(exist_ok=True)
        try:
            write_files(own.invocation)
            self._runner.start(own)
            _, end = self._runner.finish()
            assert isinstance(end, Measurement | OutOfTime)
            files, left = gather(folder)
            output = log.read_bytes() if log.exists() else b""
        finally:
            shutil.rmtree(self._run_folder, ignore_errors=True)
        if left:
            output += f"\n[autotune: {left} large file(s) of this trial were not kept]\n".encode()
        if isinstance(end, Measurement):
            places = {uuid: place for place, uuid in self._uuids.items()}
            end = replace(end, cards=tuple(replace(c, uuid=places[c.uuid]) for c in end.cards))
        return Returned(end, output, files)

    def _at_home(self, job: Job, folder: Path) -> Job:
        given = job.invocation

        def local(text: str) -> str:
            return self._copy.moved(
                text.replace(given.folder, str(folder)) if given.folder else text
            )

        environ = {name: local(value) for name, value in given.environ.items()}
        gpus = None if job.gpus is None else tuple(self._uuids[place] for place in job.gpus)
        if gpus is not None:
            environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        invocation = replace(
            given,
            argv=tuple(map(local, given.argv)),
            environ=environ,
            folder=given.folder and str(folder),
            files={name: local(text) for name, text in given.files.items()},
        )
        return replace(job, invocation=invocation, gpus=gpus, spare_ram_share=_SPARE_RAM_SHARE)


def main() -> None:
    worker, worker_pid = Connection(int(sys.argv[1])), int(sys.argv[2])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_follow, args=(worker_pid,), daemon=True).start()
    with contextlib.suppress(EOFError, KeyboardInterrupt), contextlib.ExitStack() as stack:
        node = Node(stack)
        while True:
            method, arguments = worker.recv()
            try:
                worker.send(getattr(node, method)(*arguments))
            except SpaceError as error:
                worker.send(error)
            except Exception as error:
                worker.send(AutotuneError(str(error) or repr(error)))


def _follow(worker_pid: int) -> None:
    """Ends this process with Ray's worker, also amid a trial. The keepers do the rest."""
    while os.getppid() == worker_pid:
        time.sleep(_PARENT_POLL_SEC)
    os._exit(1)
