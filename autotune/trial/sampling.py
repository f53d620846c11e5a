"""What the sensors share: how often to read, and how to read a running total between samples."""

import time
from bisect import bisect_left
from collections.abc import Callable

from autotune.trial.rates import Span

_MIN_INTERVAL_SEC = 0.1
# Of one core, for each sensor. Their cost grows with the processes and cards that they watch.
_TIME_SHARE = 0.003


class Paced:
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

    def rate(self, span: Span) -> float | None:
        """Growth per second over as much of the span as was sampled."""
        if len(self._samples) < 2:
            return None
        start, end = max(span.start, self._samples[0][0]), min(span.end, self._samples[-1][0])
        if end <= start:
            return None
        return max((self._at(end) - self._at(start)) / (end - start), 0.0)

    def _at(self, moment: float) -> float:
        after = max(bisect_left(self._samples, moment, key=lambda sample: sample[0]), 1)
        (time0, total0), (time1, total1) = self._samples[after - 1 : after + 1]
        return total0 + (total1 - total0) * (moment - time0) / (time1 - time0)
