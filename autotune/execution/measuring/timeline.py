"""Builds a run's timeline. Each slice holds whole cycles, so that its rate is a fair one."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from autotune.agent.counters import PHASES
from autotune.agent.protocol import Reading
from autotune.execution.measuring.stream import Stream
from autotune.execution.sensors.gpu_sensor import GpuSensor
from autotune.execution.sensors.host_sensor import HostSensor
from autotune.records import GIB, Span, Timeline

_MAX_SLICES = 120
_MIN_SLICE_SEC = 0.2  # a few readings of each process
_MAX_GPU_READINGS = 600

_Values = NDArray[np.float64]
_Column = tuple[float, ...]


def timeline(stream: Stream, span: Span, host: HostSensor, gpus: GpuSensor) -> Timeline:
    began, updated = stream.stepping.times[0], stream.updating.first
    slice_sec = max((span.end - began) / _MAX_SLICES, _MIN_SLICE_SEC)
    filling = [at for at in stream.stepping.times if updated is not None and at < updated]
    filled = max(filling, default=began)
    warming = [at for at in stream.cycle_boundaries if filled < at <= span.start]
    early = [*_thinned(filling, slice_sec), *_thinned(warming, slice_sec)]
    early = sorted({at for at in (began, *early) if at < span.start})
    steady = [at for at in stream.cycle_boundaries if span.start <= at <= span.end]
    cuts = np.array([*early, *_thinned(steady, slice_sec)])
    (steps,) = _totals(stream, lambda reading: [reading.steps], cuts, digits=1)
    phases = _totals(stream, _phase_seconds, cuts, digits=5)
    acts = _totals(stream, lambda reading: reading.acts, cuts, digits=5)
    return Timeline(
        sec=_stored(cuts - began, 4),
        steps=steps,
        steady_from=len(early),
        first_update_sec=None if updated is None else round(updated - began, 4),
        cycle_steps=round((steps[-1] - steps[len(early)]) / (len(steady) - 1), 1),
        phase_sec={name: sec for name, sec in zip(PHASES, phases, strict=True) if sec[-1]},
        cpu_sec=_stored(host.tree_cpu.at(cuts), 3),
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


def _totals(
    stream: Stream, counts: Callable[[Reading], Sequence[float]], times: _Values, digits: int
) -> list[_Column]:
    """Each count's total over all processes, interpolated linearly between their readings."""
    by_process = []
    for source in stream.sources.values():
        moments = [reading.time for reading in source.readings]
        columns = np.transpose([counts(reading) for reading in source.readings])
        by_process.append([np.interp(times, moments, column, left=0) for column in columns])
    return [_stored(total, digits) for total in np.sum(by_process, axis=0)]


def _phase_seconds(reading: Reading) -> list[float]:
    return [reading.phase_sec.get(name, 0.0) for name in PHASES]


def _gpu_trace(
    stream: Stream, run: Span, gpus: GpuSensor
) -> tuple[tuple[float, float, float], ...]:
    """A long run keeps its last readings and a sample of the rest. Averaging would hide spikes."""
    readings = [(at, util) for at, util in gpus.trace() if run.start <= at <= run.end]
    if not readings:
        return ()
    times, utils = np.array(readings).T
    (updates,) = _totals(stream, lambda reading: [reading.updates], times, digits=1)
    rows = tuple(zip(_stored(times - run.start, 2), _stored(utils, 1), updates, strict=True))
    earlier = rows[:-_MAX_GPU_READINGS]
    return earlier[:: len(earlier) // _MAX_GPU_READINGS + 1] + rows[-_MAX_GPU_READINGS:]


def _stored(values: _Values, digits: int) -> _Column:
    return tuple(np.round(values, digits).tolist())
