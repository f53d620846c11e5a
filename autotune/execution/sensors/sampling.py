"""What the sensors share: how often to read, and how to read a running total between samples."""

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from autotune.execution.measuring.rates import Span

_MIN_INTERVAL_SEC = 0.1
# The share of one core that each sensor may use. Its cost grows with the processes and GPUs.
_TIME_SHARE = 0.003


class Throttled:
    """Calls a sensor as often as its cost allows."""

    def __init__(self, read: Callable[[], None]) -> None:
        self._read = read
        self._due = 0.0

    def __call__(self, force: bool = False) -> None:
        if force or time.monotonic() >= self._due:
            # CPU time, since a reading that waited for a busy core cost the trial nothing more.
            start = time.thread_time()
            self._read()
            cost_sec = time.thread_time() - start
            self._due = time.monotonic() + max(_MIN_INTERVAL_SEC, cost_sec / _TIME_SHARE)


class RunningTotal:
    def __init__(self) -> None:
        self._samples: list[tuple[float, float]] = []

    def add(self, now: float, total: float | None) -> None:
        if total is not None:
            self._samples.append((now, total))

    def at(self, moments: NDArray[np.float64]) -> NDArray[np.float64]:
        """Empty if nothing was sampled."""
        if not self._samples:
            return np.empty(0)
        times, totals = np.array(self._samples).T
        return np.asarray(np.interp(moments, times, totals))

    def last_known(self, moments: NDArray[np.float64]) -> NDArray[np.float64]:
        """The latest sample at each moment. ``at`` would turn a single jump into a trend."""
        if not self._samples:
            return np.empty(0)
        times, levels = np.array(self._samples).T
        return np.asarray(levels[np.maximum(np.searchsorted(times, moments, "right") - 1, 0)])

    def rate(self, span: Span) -> float | None:
        """Growth per second over as much of the span as was sampled."""
        if len(self._samples) < 2:
            return None
        start, end = max(span.start, self._samples[0][0]), min(span.end, self._samples[-1][0])
        if end <= start:
            return None
        before, after = self.at(np.array([start, end]))
        return max(float(after - before) / (end - start), 0.0)
