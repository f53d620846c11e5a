"""Samples what a trial uses: its CPU time, RAM, threads and GPUs."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Protocol

import numpy as np
import psutil
from numpy.typing import NDArray

from autotune.records.measurements import (
    BUSY_GPU_PCT,
    CONTEXT_BYTES,
    GIB,
    Failure,
    GpuUse,
    Span,
    Status,
)
from autotune.runner.sensors import host
from autotune.runner.sensors.nvml import UTIL_LAG_SEC, NvmlGpu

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


# CPU and RAM of a trial's process tree and threads, and what everything else took meanwhile.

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
        self._counts_lasting = False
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
        """From here on, counts only the processes that last, and their threads."""
        self.most_processes, self.most_threads, self._counts_lasting = 0, 0, True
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
                cpu_sec += _cpu_sec_with_children(process)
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
        count = len(self._processes)
        if self._counts_lasting and count and not 0 < self.most_processes <= count:
            self.most_processes, self.most_threads = count, threads
        elif not self._counts_lasting or count == self.most_processes:
            self.most_threads = max(self.most_threads, threads)
            self.most_processes = max(self.most_processes, count)


def _cpu_sec_with_children(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system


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
            with contextlib.suppress(psutil.Error):
                ran += _cpu_sec_with_children(process)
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
            thread: ThreadUse(
                _thread_name(thread), max(sec - self._before.get(thread, 0), 0) / seconds
            )
            for thread, sec in now.items()
        }


def _cpu_seconds(processes: Iterable[psutil.Process]) -> dict[int, float]:
    found: dict[int, float] = {}
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found |= {t.id: t.user_time + t.system_time for t in process.threads()}
    return found


def _thread_name(thread: int) -> str:
    try:
        return Path(f"/proc/{thread}/comm").read_text(errors="replace").strip()
    except OSError:
        return ""


# Utilisation, memory and energy of the GPUs that a trial was given.

# The driver frees a dead process's memory within seconds. What stays longer is someone else's.
_RELEASE_TIMEOUT_SEC = 15.0


class _GpuMonitor:
    def __init__(self, gpu: NvmlGpu) -> None:
        self.gpu = gpu
        self.util_before_pct = gpu.util_pct()
        self._pids_before = gpu.pids()
        self.pids: set[int] = set()
        self.trial_pids: set[int] = set()
        self._bytes_before = self._peak_bytes = gpu.used_bytes()
        self.utils: list[tuple[float, float]] = []
        self._energy = TimeSeries()

    def sample_load(self) -> None:
        now, util, used = time.monotonic(), self.gpu.util_pct(), self.gpu.used_bytes()
        if util is not None:
            self.utils.append((now, util))
        if used is not None and self._peak_bytes is not None:
            self._peak_bytes = max(self._peak_bytes, used)

    def sample_energy_and_pids(self) -> None:
        self._energy.add(time.monotonic(), self.gpu.energy_joules())
        self.pids |= self.gpu.pids()

    def lists_the_trial(self) -> bool:
        """Always false in a container whose NVML reports the host's pids."""
        return bool(self.pids & self.trial_pids)

    def foreign_pids(self) -> set[int]:
        """Other processes that started during the trial, if they can be told from the trial's."""
        return self.pids - self.trial_pids - self._pids_before if self.lists_the_trial() else set()

    def seems_used(self) -> bool:
        grown = self._grown_bytes(self._peak_bytes)
        if grown is None:
            return max((util for _, util in self.utils), default=0) > (self.util_before_pct or 0)
        return grown >= CONTEXT_BYTES

    def is_released(self) -> bool:
        if self.foreign_pids():  # the GPU's total now says nothing about the trial
            return not self.gpu.pids() & self.trial_pids
        return (self._grown_bytes(self.gpu.used_bytes()) or 0) < CONTEXT_BYTES

    def is_idle_again(self) -> bool:
        return (self.gpu.util_pct() or 0) < BUSY_GPU_PCT

    def use(self, span: Span, steps_per_sec: float) -> GpuUse:
        utils = [(at, util) for at, util in self.utils if span.start <= at <= span.end]
        watts, grown = self._energy.rate(span), self._grown_bytes(self._peak_bytes)
        return GpuUse(
            uuid=self.gpu.uuid,
            util_pct=_time_mean(utils, span.start),
            util_peak_pct=max((util for _, util in utils), default=None),
            memory_gib=None if grown is None else grown / GIB,
            joules_per_kstep=None if watts is None else 1000 * watts / steps_per_sec,
        )

    def _grown_bytes(self, used: int | None) -> int | None:
        return None if used is None or self._bytes_before is None else used - self._bytes_before


class GpuSensor:
    """Create it just before the trial starts, so that it sees the GPUs' earlier load."""

    def __init__(self, gpus: Iterable[NvmlGpu], given: tuple[str, ...] | None) -> None:
        self._named = given is not None
        self._monitors = [_GpuMonitor(gpu) for gpu in gpus if given is None or gpu.uuid in given]
        self._read_load = Throttled(*(monitor.sample_load for monitor in self._monitors))
        self._read_rest = Throttled(*(monitor.sample_energy_and_pids for monitor in self._monitors))

    @property
    def may_share_ram(self) -> bool:
        """A GPU with unified memory reports none of its own."""
        return any(monitor.gpu.total_bytes() is None for monitor in self._monitors)

    def sample(self, trial_pids: set[int], force: bool) -> None:
        for monitor in self._monitors:
            monitor.trial_pids = trial_pids
        self._read_load(force)
        self._read_rest(force)

    def uses(self, span: Span, steps_per_sec: float) -> tuple[GpuUse, ...]:
        return tuple(monitor.use(span, steps_per_sec) for monitor in self._counted())

    def trace(self) -> list[tuple[float, float]]:
        """Each reading's time, and the mean utilisation of the GPUs."""
        rounds = zip(*(monitor.utils for monitor in self._counted()), strict=False)
        return [(gpus[0][0], fmean(util for _, util in gpus)) for gpus in rounds]

    def disturbance(self) -> str:
        for monitor in self._counted():
            if (monitor.util_before_pct or 0) >= BUSY_GPU_PCT:
                return f"a GPU was {monitor.util_before_pct:.0f}% busy before the trial"
            if monitor.foreign_pids():
                return "another process started on a GPU during the trial"
        return ""

    def await_release(self) -> None:
        """Wait until the finished trial's memory is free and its work has left the readings."""
        start, monitors = time.monotonic(), self._counted()
        for is_done, timeout_sec in (
            (_GpuMonitor.is_released, _RELEASE_TIMEOUT_SEC),
            (_GpuMonitor.is_idle_again, UTIL_LAG_SEC),
        ):
            while not all(map(is_done, monitors)) and time.monotonic() - start < timeout_sec:
                time.sleep(0.02)

    def _counted(self) -> list[_GpuMonitor]:
        if self._named:
            return self._monitors
        # Where the trial's pids show, memory that grew on another GPU is someone else's.
        by_pid = [monitor for monitor in self._monitors if monitor.lists_the_trial()]
        return by_pid or [monitor for monitor in self._monitors if monitor.seems_used()]


def gpu_metrics(uses: tuple[GpuUse, ...]) -> dict[str, float | None]:
    """Utilisation is the mean over the GPUs, and memory and energy are their sums."""

    def over_gpus(combine: Callable[[list[float]], float], field: str) -> float | None:
        values = [getattr(use, field) for use in uses]
        return combine(values) if values and None not in values else None

    return {
        "gpu_util_pct": over_gpus(fmean, "util_pct"),
        "gpu_util_peak_pct": over_gpus(max, "util_peak_pct"),
        "gpu_memory_gib": over_gpus(sum, "memory_gib"),
        "gpu_joules_per_kstep": over_gpus(sum, "joules_per_kstep"),
    }


def _time_mean(samples: list[tuple[float, float]], start: float) -> float | None:
    """Weights each reading by the time since the one before, which is what NVML averaged over."""
    weights = [later - earlier for earlier, later in pairwise([start, *(at for at, _ in samples)])]
    return fmean([util for _, util in samples], weights) if sum(weights) > 0 else None
