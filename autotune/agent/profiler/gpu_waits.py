"""Finds the lines that wait for torch's GPU, and how long each waits for an earlier update.

An update only queues its work, so its time shows on the next line that reads a result. For a few
cycles, after the rate has been measured, this waits for the GPU after each optimiser's step. That
wait would have fallen on the next synchronising call, less what the CPU does meanwhile. Those calls
are reported by torch's own sync debug mode.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import warnings
from time import perf_counter
from typing import Any

from . import stacks, work

LEAST_SEC, MOST_SEC = 0.7, 6.0
_SYNC_WARNING = "called a synchronizing CUDA operation"
_PROTOTYPE_WARNING = "Synchronization debug mode is a prototype"
_WARNINGS_FILE = warnings.filterwarnings.__code__.co_filename


class _Call:
    def __init__(self, stack: Any) -> None:
        self.stack, self.runs, self.update_sec = stack, 0, 0.0


class _Queue(threading.local):
    empty_at = 0.0  # when the GPU would finish this thread's updates, had we not waited for them
    is_draining = False


class GpuWaits:
    def __init__(self, cuda: Any, probe: Any) -> None:
        self._cuda, self._probe = cuda, probe
        self._devices = [n for n in range(cuda.device_count()) if cuda.memory_allocated(n)]
        self._calls: dict[tuple[Any, ...], _Call] = {}
        self._queue, self._made_at = _Queue(), perf_counter()
        self._steps: int | None = None  # at the last optimiser's step
        self._began: tuple[float, int] | None = None
        self._whole: dict[str, float] | None = None
        self._mode, self._show = cuda.get_sync_debug_mode(), warnings.showwarning
        warnings.filterwarnings("ignore", _PROTOTYPE_WARNING)
        warnings.filterwarnings("always", _SYNC_WARNING)
        warnings.showwarning = self._on_warning
        cuda.set_sync_debug_mode("warn")
        probe.after_step = self._after_step

    @classmethod
    def start(cls) -> GpuWaits | None:
        """None unless the probe counts this process's updates, and torch uses a GPU in it."""
        probe = work.probe()
        if probe and probe.counters.updates and work.uses_gpu():
            with contextlib.suppress(Exception):  # the rest of the examination does not need it
                return cls(sys.modules["torch.cuda"], probe)
        return None

    @property
    def is_over(self) -> bool:
        return self._whole is not None or perf_counter() - self._made_at > MOST_SEC

    def finish(self, tables: stacks.Tables) -> dict[str, Any] | None:
        """None if no whole cycle was seen. The hook for warnings stays, since one may be due."""
        self._probe.after_step = None
        self._cuda.set_sync_debug_mode(self._mode)
        if self._whole is None:
            return None
        calls = list(self._calls.values())
        return {
            **self._whole,
            "calls": [[tables.number(call.stack), call.runs, call.update_sec] for call in calls],
        }

    def _after_step(self) -> None:
        steps, before = self._probe.counters.steps, self._steps
        self._steps, start = steps, perf_counter()
        if self._whole is not None:
            return
        if before is not None and (steps > before or not steps):  # a burst of updates begins
            self._began = self._began or (start, steps)
            if start - self._began[0] >= LEAST_SEC:
                self._whole = {"seconds": start - self._began[0], "steps": steps - self._began[1]}
                return
        queue = self._queue
        queue.is_draining = True
        try:
            for device in self._devices:
                self._cuda.synchronize(device)
        finally:
            queue.is_draining = False
        end = perf_counter()
        queue.empty_at = end + (end - start) + max(queue.empty_at - start, 0.0)

    def _on_warning(self, message: Any, *arguments: Any, **keywords: Any) -> None:
        if not str(message).startswith(_SYNC_WARNING):
            self._show(message, *arguments, **keywords)
            return
        queue, now = self._queue, perf_counter()
        if queue.is_draining:
            return
        waited_sec, queue.empty_at = max(queue.empty_at - now, 0.0), 0.0
        if self._began and self._whole is None:
            frames = stacks.read(sys._getframe(1))
            stack = [frame for frame in frames if frame[0].co_filename != _WARNINGS_FILE]
            key = tuple((id(code), instruction) for code, instruction, _ in stack)
            call = self._calls.setdefault(key, _Call(stack))
            call.runs += 1
            call.update_sec += waited_sec
