"""The closer look that follows the measurement: how often lines run, and what holds memory."""

from __future__ import annotations

import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from . import memory, stacks, work
from .gpu_waits import GpuWaits
from .line_counter import LineCounter

LEAST_SEC, MOST_SEC = 0.7, 4.0


class Examination:
    def __init__(
        self, in_main_thread: Callable[[Callable[[FrameType | None], None]], None]
    ) -> None:
        self._in_main_thread = in_main_thread
        self._lines, self._is_done = LineCounter(), False
        self._before = memory.census()
        self._gpu = GpuWaits.start()
        self._gpu_result: dict[str, Any] | None = None
        if self._gpu is None:
            self._count_lines()

    def _count_lines(self) -> None:
        """It slows the CPU's side, so it comes after the waits for a GPU have been timed."""
        self._began, self._counts = time.monotonic(), _counts()
        self._in_main_thread(self._start)

    def _start(self, frame: FrameType | None) -> None:
        self._counts = _counts()
        self._lines.start(frame)

    def result(self, tables: stacks.Tables) -> dict[str, Any] | None:
        """It is given once, when the process has shown each kind of its work or the time is up."""
        if self._gpu is not None:
            if self._gpu.is_over:
                self._gpu_result, self._gpu = self._gpu.finish(tables), None
                self._count_lines()
            return None
        seconds, (steps, updates) = time.monotonic() - self._began, _counts()
        moves = [(now, now - then) for now, then in zip((steps, updates), self._counts)]
        has_worked = all(more > 1 for total, more in moves if total)
        if self._is_done or seconds < (LEAST_SEC if has_worked else MOST_SEC):
            return None
        self._is_done = True
        self._lines.stop()
        counted = {"seconds": seconds, "steps": moves[0][1], "updates": moves[1][1]}
        lines, after = self._lines.result(tables), memory.census()
        return {**counted, **lines, "gpu": self._gpu_result, **memory.compared(self._before, after)}


def _counts() -> tuple[int, int]:
    counters = work.counters()
    return (counters.steps, counters.updates) if counters else (0, 0)
