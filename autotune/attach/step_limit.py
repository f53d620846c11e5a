"""Ends a real run, outside any search, once its processes together have taken enough steps."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import tempfile
import weakref

from .tally import TICK_INTERVAL_SEC, Tally


class StepLimit:
    """Exact within one process. Across several it lags by a tick, through a shared file."""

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

    def publish(self, tally: Tally, now: float, mark: bool) -> None:
        if self._path is None:
            return
        try:
            with open(self._path, "r+b", buffering=0) as file:
                fcntl.lockf(file, fcntl.LOCK_EX)
                total = int.from_bytes(file.read(8), "big") + tally.steps - self._published
                os.pwrite(file.fileno(), total.to_bytes(8, "big"), 0)
        except FileNotFoundError:
            self._owner_left = True
        else:
            self._shared_total, self._published = total, tally.steps

    def is_over(self, tally: Tally, now: float) -> bool:
        if self.limit is None:
            return False
        if self._path is not None and now >= self._next_poll:
            self._next_poll = now + TICK_INTERVAL_SEC
            tally.flush()
        with tally.lock:
            total = self._shared_total + tally.steps - self._published
            if total >= self.limit and tally.steps > self._published:
                tally.flush()  # so that the others stop too
        return self._owner_left or total >= self.limit


@functools.cache
def shared_tally(limit: int | None, path: str | None) -> Tally:
    """This process's one tally for a meter that another process made."""
    return Tally(StepLimit(limit, path))


def _remove(path: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        with contextlib.suppress(OSError):
            os.unlink(path)
