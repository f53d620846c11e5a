"""The reaper: a small process between the tuner and everything that a search starts.

It adopts orphans, so no descendant can slip away by forking twice or calling setsid. It has a
session of its own and runs no user code, so it outlives a tuner that is killed; it then ends all
its descendants and removes the scratch folder. While the tuner is suspended, it pauses them.
"""

import contextlib
import ctypes
import os
import resource
import signal
import subprocess
import sys
import tempfile
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path

import psutil

from autotune.agent.files.enter import enter
from autotune.agent.files.view import FileView
from autotune.runner.local.cleanup import end_processes, remove_tree

_PR_SET_CHILD_SUBREAPER = 36
# The connection stays open if the tuner's process forked, so its pid is watched too.
_PARENT_POLL_SEC = 0.25
# Trainers make sockets below the scratch folder, and a socket's path has 104 characters at most.
_MAX_TMPDIR_CHARS = 40


class _Reaper:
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
    _Reaper().serve(Connection(int(sys.argv[1])), int(sys.argv[2]), int(sys.argv[3]))
