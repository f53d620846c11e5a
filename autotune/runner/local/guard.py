"""Stops each write of a run that would reach an existing file, by the best means on this machine.

Seccomp's user notification is the best, since the tuner then sees each write of a program in any
language before it happens. It can tell a new file from an old one, name the file, and make a
private copy first. Landlock can only forbid all writes outside some folders, so it comes second.
Neither needs a privilege. Both prevent accidents, and neither is a defence against attacks.
"""

import contextlib
import errno
import fcntl
import os
import select
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from autotune.agent.files.enter import CALLS, LINK, RENAME, number_of
from autotune.agent.files.view import (
    CHANGE,
    CREATE,
    LANDLOCK,
    PYTHON,
    SECCOMP,
    WRITE,
    FileView,
    WriteRule,
)
from autotune.errors import SpaceError
from autotune.records.text import plain_lines

# With this set, the user accepts a machine on which only the writes of Python code can be stopped.
PYTHON_GUARD_VARIABLE = "AUTOTUNE_PYTHON_GUARD"

# The ioctls of a seccomp listener, and the structs that they take.
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CONTINUE = 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_MAX_PATH_BYTES = 4096
# Enters a view, and writes one file. It must then fail to write the second, if one is named.
_TRY = """
import os, sys
from autotune.agent.files import enter, view
enter.enter(view.FileView.read(sys.argv[1]))
open(sys.argv[2], "w")
if sys.argv[3:] and os.system(f"exec 2>&-; : > {sys.argv[3]}") == 0:
    sys.exit("it had no effect")
"""


class Guard:
    """Serves one run at a time, until it is closed.

    Raises SpaceError if only Python's writes can be stopped, unless ``python_is_enough``.
    """

    def __init__(self, scratch: str, python_is_enough: bool) -> None:
        self._folder = tempfile.mkdtemp(prefix="g", dir=scratch)
        self._listener: _Listener | None = None
        if why := self._try(SECCOMP):
            self.close()
            if why_not_landlock := self._try(LANDLOCK):
                self.kind = PYTHON
                if not (python_is_enough or os.environ.get(PYTHON_GUARD_VARIABLE)):
                    raise SpaceError(
                        f"Your files cannot be protected from the trials here: neither seccomp "
                        f"({why}) nor Landlock ({why_not_landlock}) works. No trial has started. "
                        "If your trainer saves files only from Python, with torch.save or by "
                        f"relative paths, it is still protected: export {PYTHON_GUARD_VARIABLE}=1, "
                        "and run this again."
                    )

    def protect(
        self, view: FileView, log: str, private: Iterable[str], closed: Iterable[str] = ()
    ) -> FileView:
        """Returns the view with this guard. From now on, its rule is the one that is applied."""
        view = replace(
            view,
            guard=self.kind,
            guard_socket=os.path.join(self._folder, "socket"),
            guard_log=log,
            private=list(private),
            closed=[os.sep] if self.kind == LANDLOCK else list(closed),
        )
        self.apply(view)
        return view

    def apply(self, view: FileView) -> None:
        if self._listener:
            self._listener.rule = WriteRule(view)

    def close(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None

    def _try(self, kind: str) -> str | None:
        """Takes up this kind of guard, and returns why it fails, if it does."""
        self.kind = kind
        if sys.platform != "linux":
            return "that needs Linux"
        try:
            if kind == SECCOMP:
                self._listener = _Listener(os.path.join(self._folder, "socket"))
            Path(self._folder, "kept").touch()
            private = tempfile.mkdtemp(dir=self._folder)
            view = self.protect(FileView(self._folder), f"{private}/log", [private])
            return try_view(view, private, must_keep="kept")
        except OSError as error:
            return error.strerror or str(error)


def try_view(view: FileView, folder: str, must_keep: str = "") -> str | None:
    """Why a process cannot enter the view and write in ``folder``. None if it can."""
    view.write(f"{folder}/view")
    words = [f"{folder}/view", f"{folder}/file", *filter(None, [must_keep])]
    tried = subprocess.run(
        [sys.executable, "-SBP", "-c", _TRY, *words],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if not tried.returncode:
        return None
    lines = plain_lines(tried.stderr) or [f"a test of it ended with status {tried.returncode}"]
    return lines[-1].rpartition("] ")[2]


class _Listener:
    """Answers, from a thread, for each system call by which a run would change a file."""

    def __init__(self, socket_path: str) -> None:
        self.rule: WriteRule
        self._calls = {number_of(name): call for name, call in CALLS.items()}
        self._server = socket.socket(socket.AF_UNIX)
        self._server.bind(socket_path)
        self._server.listen()
        self._closing, self._closer = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closer.shutdown(socket.SHUT_RDWR)  # a fork of this process may hold it open too
        self._thread.join()
        for end in (self._closer, self._closing, self._server):
            end.close()

    def _serve(self) -> None:
        poll, listeners = select.poll(), set()
        poll.register(self._closing, select.POLLIN)
        poll.register(self._server, select.POLLIN)
        try:
            while self._closing.fileno() not in (ready := dict(poll.poll())):
                for descriptor, event in ready.items():
                    if descriptor == self._server.fileno():
                        with self._server.accept()[0] as process:
                            for listener in socket.recv_fds(process, 1, 1)[1]:
                                listeners.add(listener)
                                poll.register(listener, select.POLLIN)
                    elif event & select.POLLIN:
                        self._answer(descriptor)
                    elif event & select.POLLHUP:  # every process with that filter has ended
                        poll.unregister(descriptor)
                        listeners.remove(descriptor)
                        os.close(descriptor)
        finally:
            for listener in listeners:
                os.close(listener)

    def _answer(self, listener: int) -> None:
        with contextlib.suppress(OSError):  # a signal may interrupt the caller at any point
            request = bytearray(_REQUEST.size)
            fcntl.ioctl(listener, _RECEIVE, request)
            key, pid, _, number, _, _, *arguments = _REQUEST.unpack(request)
            try:
                self._check(pid, number, arguments)
                response = _RESPONSE.pack(key, 0, 0, _CONTINUE)
            except OSError as error:
                response = _RESPONSE.pack(key, 0, -(error.errno or errno.EIO), 0)
            fcntl.ioctl(listener, _SEND, response)

    def _check(self, pid: int, number: int, arguments: list[int]) -> None:
        """Raises the OSError with which the call is to fail."""
        call, rule = self._calls[number], self.rule
        paths = [
            _path_of(
                pid,
                _AT_FDCWD if folder is None else _as_int(arguments[folder]),
                0 if path is None else arguments[path],
            )
            for folder, path in call.paths
        ]
        flags = None if call.flags is None else _as_int(arguments[call.flags])
        if call.action == WRITE:
            rule.check_open(paths[0], os.O_CREAT | os.O_TRUNC if flags is None else flags, pid)
        elif call.action == RENAME:
            rule.check_rename(paths[0], paths[1], pid)
        elif call.action == LINK:  # a write to the new name would reach the old file
            rule.check(CHANGE, paths[0], follows_links=True, pid=pid)
            rule.check(CREATE, paths[1], pid=pid)
        else:
            follows_links = call.follows_links and not (flags or 0) & _AT_SYMLINK_NOFOLLOW
            rule.check(call.action, paths[0], follows_links, pid=pid)


def _path_of(pid: int, descriptor: int, address: int) -> str:
    """The absolute form of a path in another process. With no address, it is the descriptor's."""
    path = ""
    if address:
        memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        try:
            path = os.fsdecode(os.pread(memory, _MAX_PATH_BYTES, address).partition(b"\0")[0])
        finally:
            os.close(memory)
    if os.path.isabs(path):
        return path
    base = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
    return os.path.join(os.sep, os.readlink(f"/proc/{pid}/{base}"), path)


def _as_int(argument: int) -> int:
    """An argument of C's type int, which the kernel passes on in 64 bits."""
    return (argument + 2**31) % 2**32 - 2**31
