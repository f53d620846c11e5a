"""Builds a run's timeline. Each slice holds whole cycles, so that its rate is a fair one."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from autotune.agent.counters import TRAINING_PHASES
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
    paused_sec = stream.paused_until(span.end) - stream.paused_until(began)
    slice_sec = max((span.end - began - paused_sec) / _MAX_SLICES, _MIN_SLICE_SEC)
    filling = [at for at in stream.stepping.times if updated is not None and at < updated]
    filled = max(filling, default=began)
    warming = [at for at in stream.cycle_boundaries if filled < at <= span.start]
    early = [*_thinned(stream, filling, slice_sec), *_thinned(stream, warming, slice_sec)]
    early = sorted({at for at in (began, *early) if at < span.start})
    inner = [at for at in stream.cycle_boundaries if span.start < at < span.end]
    steady = [span.start, *inner, span.end]
    cuts = np.array([*early, *_thinned(stream, steady, slice_sec)])
    paused = np.array([stream.paused_until(at) for at in cuts])
    (steps,) = _totals(stream, lambda reading: [reading.steps], cuts, digits=1)
    phases = _totals(stream, _phase_seconds, cuts, digits=5)
    acts = _totals(stream, lambda reading: reading.acts, cuts, digits=5)
    return Timeline(
        sec=_stored(cuts - began, 4),
        steps=steps,
        steady_from=len(early),
        first_update_sec=None if updated is None else round(updated - began, 4),
        cycle_steps=round((steps[-1] - steps[len(early)]) / (len(steady) - 1), 1),
        phase_sec={name: sec for name, sec in zip(TRAINING_PHASES, phases, strict=True) if sec[-1]},
        evaluation_sec=_stored(paused - paused[0], 4) if paused[-1] > paused[0] else (),
        cpu_sec=_stored(host.tree_cpu.at(cuts), 3),
        ram_gib=_stored(host.ram_bytes_at(cuts) / GIB, 5),
        acts=tuple(zip(*acts, strict=True)) if acts[1][-1] else (),
        gpu_trace=_gpu_trace(stream, Span(began, span.end), gpus),
    )


def _thinned(stream: Stream, times: Sequence[float], least_sec: float) -> list[float]:
    """Keeps the first and last times, and others with ``least_sec`` of training between them."""
    trained = {at: at - stream.paused_until(at) for at in times}
    kept = list(times[:1])
    for at in times[1:-1]:
        before_sec, after_sec = trained[at] - trained[kept[-1]], trained[times[-1]] - trained[at]
        if before_sec >= least_sec and after_sec >= least_sec / 2:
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
    return [reading.phase_sec.get(name, 0.0) for name in TRAINING_PHASES]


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
