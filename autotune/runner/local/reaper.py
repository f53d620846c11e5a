"""The reaper, a small process between the tuner and all that a search starts, and its handle.

It adopts orphans, so no descendant can slip away by forking twice or calling setsid. It has a
session of its own and runs no user code, so it outlives a tuner that is killed; it then ends all
its descendants and removes the scratch folder. While the tuner is suspended, it pauses them.
"""

import contextlib
import ctypes
import os
import resource
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import psutil

from autotune.agent.files.enter import enter
from autotune.agent.files.view import FileView
from autotune.errors import AutotuneError

# Ends what a run has left: its processes, and its files in the scratch folder.

TERM_GRACE_SEC = 1.0
# These helpers unlink their clients' shared memory and semaphores once the clients are gone, so
# they are killed only if they outlive all the others by this long.
_CLEANUP_HELPERS = ("resource_tracker", "torch_shm_manager")
_HELPER_GRACE_SEC = 1.5
# A process inside a driver call cannot be killed. After this long, waiting will not help.
_GIVE_UP_SEC = 30.0


def end_processes(
    find: Callable[[], list[psutil.Process]], grace_sec: float = TERM_GRACE_SEC
) -> None:
    """Signal whatever ``find`` returns until it returns nothing.

    A Ctrl-C cuts the grace period short, and is raised once they have ended. Raised at once, it
    would have the caller remove files that they still need.
    """
    try:
        _signal_until_gone(find, grace_sec)
    except KeyboardInterrupt:
        end_processes(find, grace_sec=0)
        raise


def _signal_until_gone(find: Callable[[], list[psutil.Process]], grace_sec: float) -> None:
    """psutil checks a process's start time before each signal, so a reused pid is never hit."""
    start = last_client_at = time.monotonic()
    asked: set[psutil.Process] = set()
    # A listing is not atomic, and can miss a process that forks and exits: so look twice.
    while (processes := find() or find()) and (now := time.monotonic()) < start + _GIVE_UP_SEC:
        clients = [process for process in processes if not _is_cleanup_helper(process)]
        if clients:
            last_client_at = now
        for process in processes:
            is_client = process in clients
            with contextlib.suppress(psutil.Error):
                if now >= (start + grace_sec if is_client else last_client_at + _HELPER_GRACE_SEC):
                    process.kill()
                elif is_client and process not in asked:
                    asked.add(process)
                    process.terminate()
        time.sleep(0.005)


def _is_cleanup_helper(process: psutil.Process) -> bool:
    try:
        return any(name in word for word in process.cmdline() for name in _CLEANUP_HELPERS)
    except psutil.Error:  # as when its main thread has ended, and the others run on
        return False


def remove_tree(path: str | Path) -> None:
    """Also takes a file or a link, and folders without permissions, as an overlay leaves one."""
    if os.path.islink(path) or not os.path.isdir(path):
        with contextlib.suppress(OSError):
            os.unlink(path)
        return
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.chmod(path, stat.S_IRWXU)
        for name in os.listdir(path):
            remove_tree(os.path.join(path, name))
        os.rmdir(path)


class ReaperLost(AutotuneError):
    def __init__(self) -> None:
        super().__init__(
            "The process that watches over the trials has ended, or could not start. "
            "Finished measurements are kept: run the search again to resume."
        )


class Reaper:
    """The tuner's handle on the reaper, and on the processes below it."""

    def __init__(self, tuner_pid: int | None = None) -> None:
        """``tuner_pid`` is for a process that works for the tuner, and is to be paused with it."""
        pids = str(os.getpid()), str(tuner_pid or os.getpid())
        self._connection, child_end = Pipe()
        with child_end:
            descriptor = child_end.fileno()
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(descriptor), *pids],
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


_PR_SET_CHILD_SUBREAPER = 36
# The connection stays open if the tuner's process forked, so its pid is watched too.
_PARENT_POLL_SEC = 0.25
# Trainers make sockets below the scratch folder, and a socket's path has 104 characters at most.
_MAX_TMPDIR_CHARS = 40


class _ReaperProcess:
    """The reaper itself, which runs this file as its program."""

    def __init__(self) -> None:
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._leaving = False
        self._paused: set[psutil.Process] = set()

    def serve(self, tuner: Connection, parent_pid: int, tuner_pid: int) -> None:
        """The parent holds the connection. It is the tuner itself, or the process of a slot."""
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._leave)
        is_short = len(tempfile.gettempdir()) <= _MAX_TMPDIR_CHARS or not os.access("/tmp", os.W_OK)
        scratch = tempfile.mkdtemp(prefix="autotune-", dir=None if is_short else "/tmp")
        try:
            tuner.send(("ready", scratch))
            watched, parent = psutil.Process(tuner_pid), psutil.Process(parent_pid)
            while not self._leaving and os.getppid() == parent_pid:
                ready = wait([tuner, woken], _PARENT_POLL_SEC)
                if woken in ready:
                    os.read(woken, 4096)
                if tuner in ready:
                    tuner.send(("started", self._start(**tuner.recv())))
                if self._follow_suspension(watched, parent):
                    tuner.send(("suspended", None))
                for exited in self._reap():
                    tuner.send(("exited", exited))
        except (EOFError, ConnectionError, psutil.NoSuchProcess):
            pass
        finally:
            self._resume()
            end_processes(self._descendants)
            remove_tree(scratch)

    def _follow_suspension(self, tuner: psutil.Process, parent: psutil.Process) -> bool:
        """Pauses the trials while the tuner is stopped. True if it has just paused them.

        They have sessions of their own, so the terminal's Ctrl-Z does not reach them.
        """
        if tuner.status() != psutil.STATUS_STOPPED:
            self._resume()
            return False
        was_paused = bool(self._paused)
        below = psutil.Process().children(recursive=True)
        for process in {parent, *below} - {tuner, *self._paused}:
            with contextlib.suppress(psutil.Error):
                process.suspend()
                self._paused.add(process)
        return bool(self._paused) and not was_paused

    def _resume(self) -> None:
        while self._paused:
            with contextlib.suppress(psutil.Error):
                self._paused.pop().resume()

    def _leave(self, *_: object) -> None:
        self._leaving = True

    def _start(
        self, argv: list[str], environ: dict[str, str], view: FileView, output: str
    ) -> int | OSError:
        try:
            # Not blocking on open, in case the tuner has just died and nobody is reading.
            with open(os.open(output, os.O_WRONLY | os.O_NONBLOCK), "wb") as stream:
                os.set_blocking(stream.fileno(), True)
                child = subprocess.Popen(
                    argv,
                    env=environ,
                    cwd=view.workdir,
                    preexec_fn=partial(enter, view) if view.guard else None,
                    stdin=subprocess.DEVNULL,
                    stdout=stream,
                    stderr=stream,
                    start_new_session=True,
                )
        except OSError as error:
            return error
        except subprocess.SubprocessError:
            return OSError("its writes could not be isolated, although that worked before")
        self._children[child.pid] = child
        with contextlib.suppress(OSError):  # if memory runs out, the kernel should take a trial
            Path(f"/proc/{child.pid}/oom_score_adj").write_text("1000")
        return child.pid

    def _reap(self) -> list[tuple[int, int]]:
        exits = []
        with contextlib.suppress(ChildProcessError):
            while (waited := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = waited[0], os.waitstatus_to_exitcode(waited[1])
                if pid in self._children:
                    self._children.pop(pid).returncode = code
                exits.append((pid, code))
        return exits

    def _descendants(self) -> list[psutil.Process]:
        self._reap()
        return psutil.Process().children(recursive=True)


if __name__ == "__main__":
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crashing space must not fill the disk
    _ReaperProcess().serve(Connection(int(sys.argv[1])), int(sys.argv[2]), int(sys.argv[3]))
