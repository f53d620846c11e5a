"""The forms of output that every workflow fills with its own words."""

from dataclasses import dataclass

from autotune.records.measurements import Config, SpeedMeasurement
from autotune.records.text import figure, settings

_LEAST_SHOWN_SHARE = 0.01


@dataclass(frozen=True)
class Answer:
    """The opening of a result, the same in every output."""

    headline: str
    detail: str


def speed_line(label: str, run: SpeedMeasurement, config: Config, note: str) -> str:
    """The line of progress for a finished run. ``config`` is the part that is worth showing."""
    result = f"{figure(run.rate)} steps/s" if run.ok else run.status.value
    if "gpu_util_pct" in run.metrics:
        result += f", GPU {run.metrics['gpu_util_pct']:.0f}%"
    if run.evaluation_share >= _LEAST_SHOWN_SHARE:
        result += f", evaluation {run.evaluation_share:.0%}"
    notes = filter(None, [note, run.disturbance, run.node and f"on {run.node}"])
    line = f"{label + ':':<18} {result:>15}  {settings(config)}".rstrip()
    return line + "".join(f"  ({note})" for note in notes)
