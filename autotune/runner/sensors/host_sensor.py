"""CPU and RAM of a trial's process tree and threads, and what everything else took meanwhile."""

import contextlib
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import psutil
from numpy.typing import NDArray

from autotune.records.measurements import GIB, Failure, Span, Status
from autotune.runner.sensors import host
from autotune.runner.sensors.sampling import Throttled, TimeSeries

# A trial must leave this share of the RAM to the rest of the machine, within the bounds below.
_RESERVE_SHARE = 0.05
_RESERVE_BYTES = (GIB // 4, 4 * GIB)
# A trial is stopped this long before it would reach the reserve: a few polls and a kill.
_LOOKAHEAD_SEC = 0.2
# No machine allocates faster. Free RAM is not read while it would last even at this rate.
_FASTEST_BYTES_PER_SEC = 32 * GIB
# PSS is slow to read and RSS is quick, so PSS is read again when RSS has grown by this factor.
_RSS_JUMP = 1.25
# At the end, the last reading stands if RSS is still within this share of what it was then.
_RSS_SAME = 0.02


class ProcessTree(Protocol):
    def trial_processes(self) -> list[psutil.Process]: ...

    def reaped_cpu_sec(self) -> float: ...


class HostSensor:
    def __init__(
        self,
        tree: ProcessTree,
        fork_server: psutil.Process | None,
        spare_share: float = 0.0,
        ram_share_bytes: int | None = None,
        gpu_shares_ram: bool = False,
    ) -> None:
        """``ram_share_bytes`` is the trial's part of the free RAM, if others run beside it."""
        self._gpu_shares_ram = gpu_shares_ram
        self._tree, self._ram_share_bytes = tree, ram_share_bytes
        # A fork shares its libraries' pages with the fork server, which holds part of their PSS.
        self._sharing = [fork_server] if fork_server else []
        self._processes: list[psutil.Process] = []
        self.tree_cpu, self.foreign_cpu = TimeSeries(), TimeSeries()  # in CPU seconds
        self._rss_bytes = self._rss_at_last_pss = self._peak_pss_bytes = 0
        self._read_cpu, self._read_pss = Throttled(self._sample_cpu), Throttled(self._sample_pss)
        self.pids: set[int] = set()  # every pid that has been seen
        self.most_processes = self.most_threads = 0
        # RSS follows growth closely, and the rarer readings of PSS say how much of it is shared.
        self._rss, self._shared = TimeSeries(), TimeSeries()

        self._available_at_start = self._available = host.available_ram_bytes()
        self._available_when = time.monotonic()
        low, high = _RESERVE_BYTES
        reserve = min(max(_RESERVE_SHARE * host.total_ram_bytes(), low), high)
        reserve = max(reserve, spare_share * host.total_ram_bytes())
        self._reserve_bytes = min(reserve, self._available_at_start / 2)

    def sample(self, force: bool = False) -> None:
        """``force`` reads the CPU time at once, as is needed at both ends of the measured span."""
        self._read_cpu(force=force)
        self._read_pss(force=self._rss_bytes > _RSS_JUMP * self._rss_at_last_pss)

    def read_all(self) -> None:
        self._read_cpu(force=True)
        if not math.isclose(self._rss_bytes, self._rss_at_last_pss, rel_tol=_RSS_SAME):
            self._read_pss(force=True)

    def recount(self) -> None:
        """Forgets the processes and threads that have ended."""
        self.most_processes = self.most_threads = 0
        self._read_cpu(force=True)
        self._read_pss(force=True)

    def safe_sec(self) -> float:
        """For how much longer the machine cannot run out of RAM."""
        margin_sec = (self._available - self._reserve_bytes) / _FASTEST_BYTES_PER_SEC
        return self._available_when + margin_sec - time.monotonic()

    def memory_emergency(self) -> Failure | None:
        """A failure if the machine is about to run out of RAM and this trial is the cause."""
        if self.safe_sec() > _LOOKAHEAD_SEC:
            return None
        now, available = time.monotonic(), host.available_ram_bytes()
        fall_per_sec = max(self._available - available, 0) / max(now - self._available_when, 0.01)
        self._available, self._available_when = available, now
        if available - fall_per_sec * _LOOKAHEAD_SEC > self._reserve_bytes:
            return None
        self._read_cpu(force=True)
        fall = self._available_at_start - available
        # What CUDA takes of unified memory shows in no process's RSS.
        used_bytes = max(fall, self._rss_bytes) if self._gpu_shares_ram else self._rss_bytes
        # Beside other trials, the fall in free RAM does not show whose fault it is.
        if used_bytes < (self._ram_share_bytes or fall) / 2:
            return None
        taken_gib = min(used_bytes, fall) / GIB
        left = f"{available / GIB:.1f} GiB left on the machine"
        return Failure(Status.OUT_OF_MEMORY, f"stopped at {taken_gib:.1f} GiB of RAM, with {left}")

    def metrics(self, span: Span) -> dict[str, float | None]:
        ram_gib = self._peak_pss_bytes / GIB or None
        return {"cpu_cores": self.tree_cpu.rate(span), "ram_gib": ram_gib}

    def ram_bytes_at(self, moments: NDArray[np.float64]) -> NDArray[np.float64]:
        rss, shared = self._rss.at(moments), self._shared.last_known(moments)
        return np.maximum(rss - shared, 0) if len(rss) and len(shared) else np.empty(0)

    def _sample_cpu(self) -> None:
        self._processes = self._tree.trial_processes()
        self.pids.update(process.pid for process in self._processes)
        # A process that ends passes its time to whoever reaps it: its parent, or the reaper.
        cpu_sec, self._rss_bytes = self._tree.reaped_cpu_sec(), 0
        for process in self._processes:
            with contextlib.suppress(psutil.Error), process.oneshot():
                times = process.cpu_times()
                cpu_sec += times.user + times.system + times.children_user + times.children_system
                self._rss_bytes += process.memory_info().rss
        now = time.monotonic()
        self.tree_cpu.add(now, cpu_sec)
        self._rss.add(now, self._rss_bytes or None)
        self.foreign_cpu.add(now, host.busy_cpu_sec() - cpu_sec - time.process_time())

    def _sample_pss(self) -> None:
        self._rss_at_last_pss = self._rss_bytes
        total = sum(map(_pss_bytes, self._processes + self._sharing))
        self._peak_pss_bytes = max(self._peak_pss_bytes, total)
        rss_bytes = threads = 0
        for process in self._processes:
            with contextlib.suppress(psutil.Error):
                rss_bytes += process.memory_info().rss
                threads += process.num_threads()
        self._shared.add(time.monotonic(), rss_bytes - total if rss_bytes else None)
        self.most_threads = max(self.most_threads, threads)
        self.most_processes = max(self.most_processes, len(self._processes))


def _pss_bytes(process: psutil.Process) -> int:
    with contextlib.suppress(psutil.Error, AttributeError):  # only Linux has PSS
        return process.memory_full_info().pss
    with contextlib.suppress(psutil.Error):
        return process.memory_info().rss
    return 0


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


@dataclass(frozen=True)
class ThreadUse:
    name: str  # as the system knows it; empty where it keeps none
    cores: float


class ThreadSensor:
    """Measures from the moment at which it is made. Reading every thread is too slow to repeat."""

    def __init__(self, processes: Iterable[psutil.Process]) -> None:
        self._before, self._began = _cpu_seconds(processes), time.monotonic()

    def uses(self, processes: Iterable[psutil.Process]) -> dict[int, ThreadUse]:
        """Each thread's name and mean use of cores, by its native thread id."""
        now, seconds = _cpu_seconds(processes), max(time.monotonic() - self._began, 1e-3)
        return {
            thread: ThreadUse(_name(thread), max(sec - self._before.get(thread, 0), 0) / seconds)
            for thread, sec in now.items()
        }


def _cpu_seconds(processes: Iterable[psutil.Process]) -> dict[int, float]:
    found: dict[int, float] = {}
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found |= {t.id: t.user_time + t.system_time for t in process.threads()}
    return found


def _name(thread: int) -> str:
    try:
        return Path(f"/proc/{thread}/comm").read_text(errors="replace").strip()
    except OSError:
        return ""
