"""The process that runs a local backend on a slot, and the tuner's handle on it.

It keeps itself to the job's cores. So the trainer inherits them, and the sensors see the load on
those cores only. It has a reaper of its own, so that no job can end the processes of another.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from autotune.errors import AutotuneError
from autotune.records.measurements import Measurement, TrainerCode
from autotune.runner.backend import NeedsMoreCores, OutOfTime
from autotune.runner.job import Job
from autotune.runner.local.backend import LocalBackend
from autotune.runner.local.reaper import import_path

_PR_SET_PDEATHSIG = 1
# After this long it is killed, and its reaper cleans up.
_CLOSE_SEC = 10

SlotEnd = Measurement | OutOfTime | NeedsMoreCores


class SlotProcess:
    def __init__(self, code: TrainerCode, run_folder: Path, cpus: Iterable[int]) -> None:
        self.connection, child_end = Pipe()
        program = (
            "import os, sys; os.sched_setaffinity(0, map(int, sys.argv[3].split())); "
            "sys.path[:] = sys.argv[4:]; "
            "from autotune.runner.slots.slot_process import main; main()"
        )
        with child_end:
            arguments = [str(child_end.fileno()), str(os.getpid()), " ".join(map(str, cpus))]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program, *arguments, *import_path()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[child_end.fileno()],
                start_new_session=True,
            )
        self._send((code, run_folder))

    def start(self, job: Job, cpus: frozenset[int]) -> None:
        self._send((job, cpus))

    def receive(self) -> SlotEnd | str:
        """How the job ended, or a notice. Raises the error that the job's backend raised."""
        try:
            message: SlotEnd | str | AutotuneError = self.connection.recv()
        except (EOFError, OSError):
            raise AutotuneError(
                f"The process that watches over a learning run ended with status "
                f"{self._process.wait()}. Finished measurements are kept: run again to resume."
            ) from None
        if isinstance(message, AutotuneError):
            raise message
        return message

    def ask_to_end(self) -> None:
        self._process.terminate()

    def close(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSE_SEC)
        self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self.connection.close()

    def _send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # if it has died, ``receive`` says so
            self.connection.send(message)


def main() -> None:
    tuner, tuner_pid = Connection(int(sys.argv[1])), int(sys.argv[2])
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != tuner_pid:
        return
    with (
        contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt),
        contextlib.closing(LocalBackend(tuner_pid=tuner_pid)) as backend,
    ):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        backend.notify = tuner.send
        backend.load_trainer(*tuner.recv())
        while True:
            job, cpus = tuner.recv()
            _move_to(cpus)
            try:
                tuner.send(backend.measure(job))
            except (OutOfTime, NeedsMoreCores, AutotuneError) as end:
                tuner.send(end)


def _move_to(cpus: frozenset[int]) -> None:
    """Moves the reaper too, since it starts the trainer."""
    for process in (psutil.Process(), *psutil.Process().children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.cpu_affinity(list(cpus))
