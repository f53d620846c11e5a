"""Builds a run's timeline. Each slice holds whole cycles, so that its rate is a fair one."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from autotune.agent.counters import PHASES
from autotune.agent.protocol import Reading
from autotune.execution.measuring.rates import Span
from autotune.execution.measuring.stream import Stream
from autotune.execution.sensors.gpu_sensor import GpuSensor
from autotune.execution.sensors.host_sensor import HostSensor
from autotune.records import GIB, Timeline

_MAX_SLICES = 120
_MIN_SLICE_SEC = 0.2  # a few readings of each process
_MAX_GPU_READINGS = 600

_Values = NDArray[np.float64]


def timeline(stream: Stream, span: Span, host: HostSensor, gpus: GpuSensor) -> Timeline:
    began, updated = stream.step_times[0], stream.updating.first
    slice_sec = max((span.end - began) / _MAX_SLICES, _MIN_SLICE_SEC)
    filling = [at for at in stream.step_times if updated is not None and at < updated]
    warming = [
        at for at in stream.cycle_boundaries if max(filling, default=began) < at <= span.start
    ]
    early = [*_thinned(filling, slice_sec), *_thinned(warming, slice_sec)]
    early = sorted({at for at in (began, *early) if at < span.start})
    steady = [at for at in stream.cycle_boundaries if span.start <= at <= span.end]
    cuts = np.array([*early, *_thinned(steady, slice_sec)])

    def total(count: Callable[[Reading], float], digits: int) -> tuple[float, ...]:
        return _stored(_total(stream, count, cuts), digits)

    phases = {name: total(_phase_sec(name), 5) for name in PHASES}
    acts = [total(_act_count(index), 5) for index in range(3)]
    steps = total(lambda reading: reading.steps, 1)
    return Timeline(
        sec=_stored(cuts - began, 4),
        steps=steps,
        steady_from=len(early),
        first_update_sec=None if updated is None else round(updated - began, 4),
        cycle_steps=round((steps[-1] - steps[len(early)]) / (len(steady) - 1), 1),
        phase_sec={name: totals for name, totals in phases.items() if totals[-1]},
        cpu_sec=_stored(host.cpu_sec_at(cuts), 3),
        ram_gib=_stored(host.ram_bytes_at(cuts) / GIB, 5),
        acts=tuple(zip(*acts, strict=True)) if acts[1][-1] else (),
        gpu_trace=_gpu_trace(stream, Span(began, span.end), gpus),
    )


def _thinned(times: Sequence[float], least_sec: float) -> list[float]:
    """Keeps the first and last times, and others that are at least ``least_sec`` apart."""
    kept = list(times[:1])
    for at in times[1:-1]:
        if at - kept[-1] >= least_sec and times[-1] - at >= least_sec / 2:
            kept.append(at)
    return kept + list(times[1:][-1:])


def _total(stream: Stream, count: Callable[[Reading], float], times: _Values) -> _Values:
    """The total over all processes, each interpolated linearly between its readings."""
    total = np.zeros(len(times))
    for source in stream.sources.values():
        moments = [reading.time for reading in source.readings]
        total += np.interp(times, moments, list(map(count, source.readings)), left=0)
    return total


def _phase_sec(name: str) -> Callable[[Reading], float]:
    return lambda reading: reading.phase_sec.get(name, 0.0)


def _act_count(index: int) -> Callable[[Reading], float]:
    return lambda reading: reading.acts[index]


def _gpu_trace(
    stream: Stream, run: Span, gpus: GpuSensor
) -> tuple[tuple[float, float, float], ...]:
    """A long run keeps its last readings and a sample of the rest, as means hide spikes."""
    readings = [(at, util) for at, util in gpus.trace() if run.start <= at <= run.end]
    if not readings:
        return ()
    times, utils = np.array(readings).T
    updates = _total(stream, lambda reading: reading.updates, times)
    columns = _stored(times - run.start, 2), _stored(utils, 1), _stored(updates, 1)
    rows = tuple(zip(*columns, strict=True))
    earlier = rows[:-_MAX_GPU_READINGS]
    return earlier[:: len(earlier) // _MAX_GPU_READINGS + 1] + rows[-_MAX_GPU_READINGS:]


def _stored(values: _Values, digits: int) -> tuple[float, ...]:
    return tuple(np.round(values, digits).tolist())
