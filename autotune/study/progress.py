"""What a running search tells whoever is watching."""

from dataclasses import dataclass, field
from typing import Protocol

from autotune.analysis.trials import Trial
from autotune.records import Config, Measurement


@dataclass(frozen=True)
class Step:
    """A measurement that is about to start."""

    label: str  # as in "trial 4" or "round 2, baseline"
    best: Trial | None  # the fastest eligible trial so far
    seconds_left: float | None  # an estimate, for the whole search
    is_upper_bound: bool = False  # and not an estimate
    config: Config = field(default_factory=dict)  # what is worth showing of it


class Listener(Protocol):
    def notice(self, message: str) -> None: ...

    def started(self, step: Step) -> None: ...

    def finished(self, step: Step, measurement: Measurement, trial: Trial | None) -> None: ...
