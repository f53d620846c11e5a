"""Utilisation, memory and energy of the GPUs that a trial was given."""

import time
from collections.abc import Callable, Iterable
from itertools import pairwise
from statistics import fmean

from autotune.records.measurements import BUSY_GPU_PCT, CONTEXT_BYTES, GIB, GpuUse, Span
from autotune.runner.sensors.nvml import UTIL_LAG_SEC, NvmlGpu
from autotune.runner.sensors.sampling import Throttled, TimeSeries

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
