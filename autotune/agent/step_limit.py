"""Ends a real run, outside any search, once its processes together have taken enough steps."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import tempfile
import weakref

from .counters import TICK_INTERVAL_SEC, Counters


class StepLimit:
    """The limit is exact in one process. Several share a total in a file, which lags by a tick."""

    def __init__(self, limit: int | None, path: str | None = None) -> None:
        self.limit = limit
        self._path = path
        self._owner_left = False
        self._next_poll = float("-inf")
        self._shared_total = self._published = 0

    def share(self) -> str | None:
        """The file that holds the total, made when a second process first needs it."""
        if self._path is None and self.limit is not None:
            descriptor, self._path = tempfile.mkstemp(prefix="autotune-steps-")
            os.close(descriptor)
            weakref.finalize(self, _remove, self._path, os.getpid())
        return self._path

    def before_fork(self) -> None:
        self.share()

    def after_fork(self) -> None:
        self._published = 0

    def publish(self, counters: Counters, now: float, mark: bool) -> None:
        if self._path is None:
            return
        try:
            with open(self._path, "r+b", buffering=0) as file:
                fcntl.lockf(file, fcntl.LOCK_EX)
                total = int.from_bytes(file.read(8), "big") + counters.steps - self._published
                os.pwrite(file.fileno(), total.to_bytes(8, "big"), 0)
        except FileNotFoundError:
            self._owner_left = True
        else:
            self._shared_total, self._published = total, counters.steps

    def is_over(self, counters: Counters, now: float) -> bool:
        if self.limit is None:
            return False
        if self._path is not None and now >= self._next_poll:
            self._next_poll = now + TICK_INTERVAL_SEC
            counters.flush()
        with counters.lock:
            total = self._shared_total + counters.steps - self._published
            if total >= self.limit and counters.steps > self._published:
                counters.flush()  # so that the others stop too
        return self._owner_left or total >= self.limit


@functools.lru_cache(maxsize=None)
def shared_counters(limit: int | None, path: str | None) -> Counters:
    """The counters that this process uses for a meter that another process made."""
    return Counters(StepLimit(limit, path))


def _remove(path: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        with contextlib.suppress(OSError):
            os.unlink(path)
