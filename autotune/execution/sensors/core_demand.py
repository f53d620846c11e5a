"""Finds out whether a run that has only some of the cores is held back by that."""

import time

import psutil

from autotune.execution.sensors import host
from autotune.execution.sensors.host_sensor import ProcessTree

_FIRST_WINDOW_SEC = 0.5
# On average, this many threads for each core may be waiting for one. A thread that only reports
# or logs stays far below it.
_MOST_WAITING = 0.25


class CoreDemand:
    """Compares the time that the run's threads waited for a core with what others took of them.

    It looks at windows that double in length, so that a long run is hardly ever read.
    """

    def __init__(self, tree: ProcessTree) -> None:
        self._tree, self._window_sec = tree, _FIRST_WINDOW_SEC
        self._last: tuple[float, float, float, float] | None = None
        self._was_short = False

    def unmet(self) -> float | None:
        """The cores that the run could keep busy, if it has too few in two windows in a row."""
        if self._last and time.monotonic() < self._last[0] + self._window_sec:
            return None
        before, self._last = self._last, self._totals()
        if before is None:
            return None
        seconds, ran, waited, busy = (b - a for a, b in zip(before, self._last, strict=True))
        # The time that others took would be waited for on a larger slot too.
        waiting = (waited - max(busy - ran, 0)) / seconds
        is_short = waiting > _MOST_WAITING * len(host.allowed_cpus())
        if is_short and self._was_short:
            return ran / seconds + waiting
        self._was_short = is_short
        self._window_sec *= 1 if is_short else 2
        return None

    def _totals(self) -> tuple[float, float, float, float]:
        ran, waited = self._tree.reaped_cpu_sec(), 0.0
        for process in self._tree.trial_processes():
            try:
                times = process.cpu_times()
            except psutil.Error:
                continue
            ran += times.user + times.system + times.children_user + times.children_system
            waited += host.waited_sec(process.pid)
        return time.monotonic(), ran, waited, host.busy_cpu_sec()
