"""What the sensors share: how often to read, and how to estimate a value between samples."""

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from autotune.records.measurements import Span

_MIN_INTERVAL_SEC = 0.1
# The share of one core that each sensor may use. Its cost grows with the processes and GPUs.
_TIME_SHARE = 0.003


class Throttled:
    """Calls the readers, all together, as often as their cost allows."""

    def __init__(self, *readers: Callable[[], None]) -> None:
        self._readers = readers
        self._due = 0.0

    def __call__(self, force: bool = False) -> None:
        if force or time.monotonic() >= self._due:
            # CPU time, since a reading that waited for a busy core cost the trial nothing more.
            start = time.thread_time()
            for read in self._readers:
                read()
            cost_sec = time.thread_time() - start
            self._due = time.monotonic() + max(_MIN_INTERVAL_SEC, cost_sec / _TIME_SHARE)


class TimeSeries:
    def __init__(self) -> None:
        self._times: list[float] = []
        self._values: list[float] = []

    def add(self, now: float, value: float | None) -> None:
        if value is not None:
            self._times.append(now)
            self._values.append(value)

    def at(self, moments: NDArray[np.float64]) -> NDArray[np.float64]:
        """Interpolates linearly. The result is empty if nothing was sampled."""
        return np.interp(moments, self._times, self._values) if self._times else np.empty(0)

    def last_known(self, moments: NDArray[np.float64]) -> NDArray[np.float64]:
        """The latest sample at each moment. ``at`` would turn a single jump into a trend."""
        latest = np.maximum(np.searchsorted(self._times, moments, "right") - 1, 0)
        return np.array(self._values, dtype=float)[latest] if self._times else np.empty(0)

    def rate(self, span: Span) -> float | None:
        """A running total's growth per second, over as much of the span as was sampled."""
        if not self._times:
            return None
        start, end = max(span.start, self._times[0]), min(span.end, self._times[-1])
        if end <= start:
            return None
        before, after = self.at(np.array([start, end]))
        return max(float(after - before) / (end - start), 0.0)
