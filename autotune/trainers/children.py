"""Child processes that exchange small numbers with their parent, and share arrays with it."""

import contextlib
import math
import multiprocessing
import os
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

# A fork starts at once and knows the envs that its parent registered. macOS cannot fork safely.
_CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
_EXIT_GRACE_SEC = 5.0  # for its envs to close
_FAILED = b"!"


class Shared:
    """An array that a child can be given at its start. It has no name, so it cannot leak."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._shape, self._dtype = shape, np.dtype(dtype)
        self._memory = _CONTEXT.RawArray("b", math.prod(shape) * self._dtype.itemsize)

    def view(self) -> NDArray[Any]:
        return np.frombuffer(self._memory, self._dtype).reshape(self._shape)


class Parent:
    """A child's end of its pipe. Once the parent has closed the other, a call ends the child."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def send(self, number: int = 0) -> None:
        try:
            self._pipe.send_bytes(b"%d" % number)
        except ConnectionError:
            raise SystemExit from None

    def receive(self) -> int:
        try:
            return int(self._pipe.recv_bytes())
        except (EOFError, ConnectionError):
            raise SystemExit from None


class Children:
    """A process for each tuple of arguments, which runs ``function(parent, *arguments)``.

    Every call raises RuntimeError, with the cause, when it meets a child that has ended.
    """

    def __init__(
        self, role: str, function: Callable[..., None], each: Iterable[tuple[Any, ...]]
    ) -> None:
        self._role = role
        self._pipes: list[Connection] = []
        self._processes: list[multiprocessing.Process] = []
        self._poll = select.poll()
        try:
            for arguments in each:
                parent_end, child_end = _CONTEXT.Pipe()
                self._pipes.append(parent_end)
                self._poll.register(parent_end, select.POLLIN)
                process = _CONTEXT.Process(
                    target=_child_main, args=(function, child_end, self._pipes, arguments)
                )
                with child_end:
                    process.start()
                self._processes.append(process)
        except BaseException:
            self.close()
            raise
        self._child_of = {pipe.fileno(): child for child, pipe in enumerate(self._pipes)}

    def __len__(self) -> int:
        return len(self._processes)

    def send(self, child: int, number: int = 0) -> None:
        try:
            self._pipes[child].send_bytes(b"%d" % number)
        except ConnectionError:
            while True:  # its last words may say why
                self._receive(child)

    def receive(self, wait: bool = True) -> list[tuple[int, int]]:
        """One number from each child that has sent one, after that child's index."""
        ready = self._poll.poll(None if wait else 0)
        return [(child := self._child_of[fd], self._receive(child)) for fd, _ in ready]

    def close(self) -> None:
        for process in self._processes:
            process.terminate()
        for pipe in self._pipes:
            pipe.close()
        deadline = time.monotonic() + _EXIT_GRACE_SEC
        for process in self._processes:
            _await(process, deadline)
            process.kill()
            process.join()

    def _receive(self, child: int) -> int:
        try:
            message = self._pipes[child].recv_bytes()
        except (EOFError, ConnectionError):
            self._tell_of_the_end(child)
        if message.startswith(_FAILED):
            raise RuntimeError(f"{self._role} {child} failed: {message[1:].decode()}") from None
        return int(message)

    def _tell_of_the_end(self, child: int) -> NoReturn:
        process, deadline = self._processes[child], time.monotonic() + _EXIT_GRACE_SEC
        _await(process, deadline)
        code = process.exitcode or 0
        how = f"exited with status {code}"
        if -code in signal.Signals.__members__.values():
            how = f"was killed by signal {signal.Signals(-code).name}"
        raise RuntimeError(f"{self._role} {child} {how}") from None


def _await(process: multiprocessing.Process, deadline: float) -> None:
    """Not ``join``, whose timeout waits on a pipe that the process's own children keep open."""
    while process.is_alive() and time.monotonic() < deadline:
        time.sleep(0.002)


def _unwind(number: int, frame: object) -> None:
    """Leave by way of every ``finally``, once."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)


def _child_main(
    function: Callable[..., None],
    pipe: Connection,
    parents_ends: list[Connection],
    arguments: tuple[Any, ...],
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends it
    signal.signal(signal.SIGTERM, _unwind)
    os.register_at_fork(after_in_child=pipe.close)  # or an env's helper would hide this one's death
    for end in parents_ends:  # or no child would see that the parent has gone
        end.close()
    try:
        function(Parent(pipe), *arguments)
    except Exception as error:
        traceback.print_exc()
        with contextlib.suppress(ConnectionError):
            pipe.send_bytes(_FAILED + f"{type(error).__name__}: {error}".encode(errors="replace"))
        sys.exit(1)
