"""The CPU time of each thread of a trial's processes."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class ThreadUse:
    name: str  # as the system knows it; empty where it keeps none
    cores: float


class ThreadSensor:
    """Measures from the moment at which it is made. Reading every thread is too slow to repeat."""

    def __init__(self, processes: Iterable[psutil.Process]) -> None:
        self._before, self._began = _cpu_seconds(processes), time.monotonic()

    def uses(self, processes: Iterable[psutil.Process]) -> dict[int, ThreadUse]:
        """By the system's id of each thread."""
        now, seconds = _cpu_seconds(processes), max(time.monotonic() - self._began, 1e-3)
        return {
            thread: ThreadUse(_name(thread), max(own - self._before.get(thread, 0), 0) / seconds)
            for thread, own in now.items()
        }


def _cpu_seconds(processes: Iterable[psutil.Process]) -> dict[int, float]:
    found: dict[int, float] = {}
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found |= {own.id: own.user_time + own.system_time for own in process.threads()}
    return found


def _name(thread: int) -> str:
    try:
        return Path(f"/proc/{thread}/comm").read_text(errors="replace").strip()
    except OSError:
        return ""
