"""The tuner's handle on the reaper (see ``reaper_process``) and on the processes below it."""

import contextlib
import os
import subprocess
import sys
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import psutil

from autotune.agent.files.view import FileView
from autotune.errors import AutotuneError
from autotune.runner.local.cleanup import TERM_GRACE_SEC, end_processes, remove_tree


class ReaperLost(AutotuneError):
    def __init__(self) -> None:
        super().__init__(
            "The process that watches over the trials has ended, or could not start. "
            "Finished measurements are kept: run the search again to resume."
        )


class Reaper:
    def __init__(self, tuner_pid: int | None = None) -> None:
        """``tuner_pid`` is for a process that works for the tuner, and is to be paused with it."""
        pids = str(os.getpid()), str(tuner_pid or os.getpid())
        self._connection, child_end = Pipe()
        with child_end:
            module, descriptor = "autotune.runner.local.reaper_process", child_end.fileno()
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(descriptor), *pids],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(import_path())},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[descriptor],
                start_new_session=True,
            )
        self._process = psutil.Process(self._child.pid)
        self._exit_codes: dict[int, int] = {}
        self._known: set[psutil.Process] = set()
        self.spared: set[int] = set()  # pids that belong to no trial: the fork servers
        self.suspensions = 0  # how often the trials were paused because the tuner was
        self.scratch = Path(self._await("ready"))

    def start(self, argv: list[str], environ: dict[str, str], view: FileView, output: Path) -> int:
        """Start a process in a session of its own, with no stdin. Raises OSError as Popen does."""
        request = {"argv": argv, "environ": environ, "view": view, "output": str(output)}
        try:
            self._connection.send(request)
        except OSError:
            raise ReaperLost from None
        started: int | OSError = self._await("started")
        if isinstance(started, OSError):
            raise started
        return started

    def take_exit_code(self, pid: int) -> int | None:
        """The exit status, or minus the signal that killed the process. None while it runs."""
        while self._connection.poll():
            self._receive()
        return self._exit_codes.pop(pid, None)

    def trial_processes(self) -> list[psutil.Process]:
        """The current trial's processes. One seen before is kept, even if it is orphaned."""
        self._known = {process for process in self._known if process.is_running()}
        with contextlib.suppress(psutil.Error):
            self._known.update(self._process.children(recursive=True))
        return [process for process in self._known if process.pid not in self.spared]

    def reaped_cpu_sec(self) -> float:
        """A running total of the CPU time of the processes that the reaper has reaped."""
        times = self._process.cpu_times()
        return times.children_user + times.children_system

    def end_trial(self, grace_sec: float = TERM_GRACE_SEC) -> None:
        end_processes(self._alive, grace_sec)
        with contextlib.suppress(ReaperLost):
            while self._connection.poll():
                self._receive()
        for pid in self._exit_codes.keys() - self.spared:  # they may be given out again
            del self._exit_codes[pid]

    def close(self) -> None:
        self.spared.clear()
        try:
            end_processes(self._alive)
        finally:
            self._connection.close()
            self._child.terminate()
            self._child.wait()
            remove_tree(self.scratch)

    def _alive(self) -> list[psutil.Process]:
        processes = self.trial_processes()
        if self._child.poll() is None:
            return processes  # zombies too: one may still be giving back its memory
        return [process for process in processes if not _is_zombie(process)]

    def _await(self, expected: str) -> Any:
        while True:
            kind, value = self._receive()
            if kind == expected:
                return value

    def _receive(self) -> tuple[str, Any]:
        try:
            kind, value = self._connection.recv()
        except (EOFError, OSError):
            raise ReaperLost from None
        if kind == "exited":
            self._exit_codes[value[0]] = value[1]
        elif kind == "suspended":
            self.suspensions += 1
        return kind, value


def import_path() -> list[str]:
    """``sys.path`` in a form that holds from any working directory."""
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


def _is_zombie(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return True
