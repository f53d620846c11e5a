"""Sends one process's counters to the tuner that launched it."""

from __future__ import annotations

import contextlib
import functools
import os
import sys

from .counters import Counters
from .notes import loaded_probe, record_imports
from .protocol import READINGS_FIFO, STOP_FILE, encode_reading

_STOP_POLL_SEC = 0.025


class Channel:
    def __init__(self, folder: str, by_meter: bool = True) -> None:
        self._folder, self._by_meter = folder, by_meter
        self._fifo = os.path.join(folder, READINGS_FIFO)
        self._stop_file = os.path.join(folder, STOP_FILE)
        self._opened: tuple[int, os.stat_result] | None = None
        self._stopped = self._polled = False
        self._next_poll = float("-inf")
        self.after_fork()

    def before_fork(self) -> None:
        pass

    def after_fork(self) -> None:
        self._source = os.urandom(6).hex()  # pids are reused
        self._ranked = False
        self._stage = (False, False)

    def publish(self, counters: Counters, now: float, mark: bool) -> None:
        stage = (counters.steps > 0, counters.updates > 0)
        if stage != self._stage:  # trainers import as they set up, and at their first update
            self._stage = stage
            record_imports(self._folder)
        self._ranked = self._ranked or _is_one_of_several_ranks()
        flags = (mark, self._ranked, self._polled, self._by_meter)
        self.send(encode_reading(self._source, now, counters, flags))

    def send(self, line: bytes) -> None:
        # A line is shorter than PIPE_BUF, so it arrives whole. If the pipe is full the line is
        # dropped, which loses nothing, since the next one has the totals too.
        with contextlib.suppress(OSError):
            os.write(self._descriptor(), line)

    def _descriptor(self) -> int:
        """Trainers that daemonise close every descriptor, and may then use its number again.

        The FIFO is not simply opened each time, since isolation makes opening a file slow.
        """
        with contextlib.suppress(OSError):
            if self._opened and os.path.samestat(os.fstat(self._opened[0]), self._opened[1]):
                return self._opened[0]
        descriptor = os.open(self._fifo, os.O_WRONLY | os.O_NONBLOCK)
        self._opened = descriptor, os.fstat(descriptor)
        return descriptor

    def is_over(self, counters: Counters, now: float) -> bool:
        if now >= self._next_poll and not self._stopped:
            self._polled = True
            self._next_poll = now + _STOP_POLL_SEC
            self._stopped = os.path.exists(self._stop_file) or not os.path.exists(self._fifo)
        return self._stopped


@functools.lru_cache(maxsize=None)
def trial_counters(folder: str) -> Counters:
    """The counters that all the meters of this process share during a trial."""
    counters = Counters(Channel(folder))
    counters.flush()  # from now on the tuner ignores the probe's readings
    probe = loaded_probe()
    if probe is not None:
        probe.working = False
    return counters


def _is_one_of_several_ranks() -> bool:
    is_initialized = getattr(sys.modules.get("torch.distributed"), "is_initialized", None)
    if is_initialized is not None and is_initialized():
        return True
    return "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
