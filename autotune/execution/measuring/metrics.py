"""A speed measurement's figures, from its readings and its sensors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from autotune.execution.measuring.rates import rates_over
from autotune.execution.measuring.stream import Stream
from autotune.execution.measuring.timeline import timeline
from autotune.execution.sensors.gpu_sensor import GpuSensor, gpu_metrics
from autotune.execution.sensors.host_sensor import HostSensor
from autotune.records import RATE, Counts, ProfileMeasurement, Span, SpeedMeasurement
from autotune.text import significant


def speed_metrics(
    stream: Stream, span: Span, host: HostSensor, gpus: GpuSensor, total_rate: float | None = None
) -> dict[str, float]:
    """``total_rate`` is that of all copies together, if several run side by side."""
    rates = rates_over(stream, span)
    rate = rates.steps if total_rate is None else total_rate
    metrics = {RATE: rate, **gpu_metrics(gpus.uses(span, rate)), **host.metrics(span)}
    if stream.updates:
        metrics["updates_per_step"] = rates.updates / rates.steps
        metrics["samples_per_step"] = rates.samples / rates.steps or None  # 0: they cannot be seen
        metrics["policy_lag"] = rates.policy_lag
    return {name: significant(value) for name, value in metrics.items() if value is not None}


def with_speed_figures(
    measurement: SpeedMeasurement,
    streams: Sequence[Stream],
    spans: Sequence[Span],
    host: HostSensor,
    gpus: GpuSensor,
) -> SpeedMeasurement:
    """With several copies, speed and hardware use are their totals. The rest is the first's."""
    each = [rates_over(stream, span) for stream, span in zip(streams, spans, strict=True)]
    stream, span, rates = streams[0], spans[0], each[0]
    total = sum(copy.steps for copy in each)
    learner, shares = rates.learner_phase_share, _shares(rates.phase_share)
    by_probe = bool(shares) and not any(s.readings[-1].by_meter for s in stream.sources.values())
    line = timeline(stream, span, host, gpus) if len(each) == 1 else None
    if by_probe and not stream.updates:  # what lies between env steps may then be learning too
        for by_phase in (shares, line.phase_sec if line else {}):
            by_phase.pop("inference", None)
    if isinstance(measurement, ProfileMeasurement) and len(each) > 1:
        copy_rates = tuple(significant(copy.steps) for copy in each)
        measurement = replace(measurement, copy_rates=copy_rates)
    return replace(
        measurement,
        metrics=speed_metrics(stream, span, host, gpus, total),
        gpus=gpus.uses(span, total),
        phase_share=shares,
        learner_phase_share=None if learner is None else _shares(learner),
        actors=rates.actors,
        by_probe=by_probe,
        mean_return=rates.mean_return,
        processes=host.most_processes,
        threads=host.most_threads,
        timeline=line,
        counts=_counts(stream),
        evaluation_share=round(rates.evaluation_share, 4),
        probe_error=stream.agent_error,
    )


def _counts(stream: Stream) -> Counts:
    latest = [source.readings[-1] for source in stream.sources.values()]
    start, end = stream.stepping.times[0], stream.last_time
    source = "meter" if latest[0].by_meter else "probe" if latest[0].phase_sec else "output"
    ranks = [reading.updates for reading in latest if reading.ranked]  # they update together
    evaluation_steps = sum(reading.evaluation_steps for reading in latest)
    paused_sec = round(stream.paused_until(end) - stream.paused_until(start), 3)
    # A trainer need not tell the meter of its evaluations, so none told is not the same as none.
    return Counts(
        source=source,
        seconds=round(end - start, 3),
        training_steps=stream.steps,
        updates=stream.updates - sum(ranks) + max(ranks, default=0) or None,
        samples=sum(reading.samples for reading in latest) or None,
        episodes=stream.episodes or None,
        evaluation_steps=evaluation_steps if source == "probe" else evaluation_steps or None,
        evaluation_sec=paused_sec if source == "probe" else paused_sec or None,
        compile_sec=max(reading.compile_sec for reading in latest) or None,
    )


def _shares(by_phase: Mapping[str, float]) -> dict[str, float]:
    return {name: round(share, 4) for name, share in by_phase.items() if share}
