"""A speed measurement's figures, from its readings and its sensors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from autotune.records import RATE, Measurement
from autotune.trial.gpu_sensor import GpuSensor, gpu_metrics
from autotune.trial.host_sensor import HostSensor
from autotune.trial.rates import Span, rates_over
from autotune.trial.stream import Stream
from autotune.trial.timeline import timeline


def speed_metrics(
    streams: Sequence[Stream], spans: Sequence[Span], host: HostSensor, gpus: GpuSensor
) -> dict[str, float]:
    each = [rates_over(stream, span) for stream, span in zip(streams, spans, strict=True)]
    span, rates, total = spans[0], each[0], sum(copy.steps for copy in each)
    metrics = {RATE: total, **gpu_metrics(gpus.uses(span, total)), **host.metrics(span)}
    if streams[0].updates:
        metrics["updates_per_step"] = rates.updates / rates.steps
        metrics["samples_per_step"] = rates.samples / rates.steps or None  # 0: they cannot be seen
        metrics["policy_lag"] = rates.policy_lag
    return {name: _tidy(value) for name, value in metrics.items() if value is not None}


def with_speed_figures(
    measurement: Measurement,
    streams: Sequence[Stream],
    spans: Sequence[Span],
    host: HostSensor,
    gpus: GpuSensor,
) -> Measurement:
    """Of several copies, the speed and the hardware are of all, and the rest is of the first."""
    each = [rates_over(stream, span) for stream, span in zip(streams, spans, strict=True)]
    stream, span, rates = streams[0], spans[0], each[0]
    learner, shares = rates.learner_phase_share, _shares(rates.phase_share)
    by_probe = bool(shares) and not any(s.readings[-1].by_meter for s in stream.sources.values())
    line = timeline(stream, span, host, gpus) if len(each) == 1 else None
    if by_probe and not stream.updates:  # what lies between env steps may then be learning too
        for by_phase in (shares, line.phase_sec if line else {}):
            by_phase.pop("inference", None)
    return replace(
        measurement,
        metrics=speed_metrics(streams, spans, host, gpus),
        cards=gpus.uses(span, sum(copy.steps for copy in each)),
        phase_share=shares,
        learner_phase_share=None if learner is None else _shares(learner),
        actors=rates.actors,
        by_probe=by_probe,
        mean_return=rates.mean_return,
        processes=host.most_processes,
        threads=host.most_threads,
        timeline=line,
        copy_rates=tuple(_tidy(copy.steps) for copy in each) if len(each) > 1 else (),
    )


def _shares(by_phase: Mapping[str, float]) -> dict[str, float]:
    return {name: round(share, 4) for name, share in by_phase.items() if share}


def _tidy(value: float) -> float:
    return float(f"{value:.6g}")
