"""Answers for each system call by which a run in a private copy would change a file.

Where the path is a link from the copy to the project, the file is copied first. A write that would
still reach the project fails. This works for programs in any language, through seccomp's user
notification, which needs no privilege. It prevents accidents, and is no defence against attacks.
"""

import contextlib
import errno
import fcntl
import os
import select
import shutil
import socket
import struct
import threading
from collections.abc import Sequence
from pathlib import Path

from autotune.agent.files.system_calls import CALLS, number_of
from autotune.agent.files.view import is_within

# The ioctls of a seccomp listener, and the structs that they take.
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CONTINUE = 1
_AT_FDCWD = -100
_MAX_PATH_BYTES, _MAX_LINKS = 4096, 40


class WriteGuard:
    """Serves one run, from a thread, until it is closed."""

    def __init__(
        self, path: Path, copy: str, protected: Sequence[str], writable: Sequence[str]
    ) -> None:
        self.refused: list[str] = []
        self._copy, self._protected, self._writable = copy, protected, writable
        self._names = {number_of(name): name for name in CALLS}
        self._server = socket.socket(socket.AF_UNIX)
        self._server.bind(str(path))
        self._server.listen()
        self._closing, self._closer = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closer.close()
        self._thread.join()
        self._closing.close()
        self._server.close()

    def _serve(self) -> None:
        poll, listeners = select.poll(), []
        poll.register(self._closing, select.POLLIN)
        poll.register(self._server, select.POLLIN)
        try:
            while self._closing.fileno() not in (ready := dict(poll.poll())):
                for descriptor, event in ready.items():
                    if descriptor == self._server.fileno():
                        with self._server.accept()[0] as process:
                            for listener in socket.recv_fds(process, 1, 1)[1]:
                                listeners.append(listener)
                                poll.register(listener, select.POLLIN)
                    elif event & select.POLLIN:
                        self._answer(descriptor)
                    else:  # every process with that filter has ended
                        poll.unregister(descriptor)
        finally:
            for listener in listeners:
                os.close(listener)

    def _answer(self, listener: int) -> None:
        with contextlib.suppress(OSError):  # a signal may interrupt the caller at any point
            request = bytearray(_REQUEST.size)
            fcntl.ioctl(listener, _RECEIVE, request)
            key, pid, _, number, _, _, *arguments = _REQUEST.unpack(request)
            try:
                self._check(pid, self._names[number], arguments)
                response = _RESPONSE.pack(key, 0, 0, _CONTINUE)
            except OSError as error:
                response = _RESPONSE.pack(key, 0, -(error.errno or errno.EIO), 0)
            fcntl.ioctl(listener, _SEND, response)

    def _check(self, pid: int, name: str, arguments: list[int]) -> None:
        """Raises the OSError with which the call is to fail."""
        call = CALLS[name]
        empties = call.flags is not None and bool(arguments[call.flags] & os.O_TRUNC)
        for folder, index in call.paths:
            descriptor = _AT_FDCWD if folder is None else _as_int(arguments[folder])
            path = _path_of(pid, descriptor, arguments[index])
            # The kernel resolves these for the caller, and they would mean something else here.
            if is_within(path, ("/proc", "/dev")) and not is_within(path, self._protected):
                continue
            path = self._resolved(path, call.follows_links, empties)
            if not self._is_protected(path):
                continue
            if name.startswith("mkdir") and os.path.lexists(path):
                raise OSError(errno.EEXIST, "")
            is_pipe = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
            if not (is_pipe and call.flags is not None):
                self.refused.append(path)
                raise OSError(errno.EROFS, "")

    def _resolved(self, path: str, follows_links: bool, empties: bool) -> str:
        """The file that the call would change, once any link from the copy is a file of its own."""
        for _ in range(_MAX_LINKS):
            folder, name = os.path.split(path.rstrip(os.sep))
            path = os.path.normpath(os.path.join(os.path.realpath(folder), name))
            if not (follows_links and os.path.islink(path)):
                break
            target = os.path.join(os.path.dirname(path), os.readlink(path))
            is_original = self._is_protected(os.path.normpath(target)) and os.path.isfile(target)
            if is_original and is_within(path, [self._copy]):
                _replace_by_copy(path, target, empties)
                break
            path = target
        return path

    def _is_protected(self, path: str) -> bool:
        return is_within(path, self._protected) and not is_within(path, self._writable)


def _path_of(pid: int, descriptor: int, address: int) -> str:
    """The absolute form of a path in another process. With no address, it is the descriptor's."""
    path = ""
    if address:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            text = os.pread(memory.fileno(), _MAX_PATH_BYTES, address)
        path = os.fsdecode(text.partition(b"\0")[0])
    if os.path.isabs(path):
        return path
    base = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
    return os.path.join(os.readlink(f"/proc/{pid}/{base}"), path)


def _as_int(argument: int) -> int:
    """An argument of C's type int, which the kernel passes on in 64 bits."""
    return (argument + 2**31) % 2**32 - 2**31


def _replace_by_copy(link: str, original: str, empties: bool) -> None:
    draft = f"{link}.autotune-draft"
    if empties:
        Path(draft).touch()
    else:
        shutil.copyfile(original, draft)
    shutil.copystat(original, draft)
    os.replace(draft, link)
