"""The raw results: a JSON line for each finished tuning, and for each run on a fresh seed.

Lines are only appended, so several processes can share a file. A later line replaces an earlier
one for the same tuning or run.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from clock import Run

from autotune.records.measurements import Config


@dataclass(frozen=True)
class Tuning:
    case: str
    target: float
    tuner: str
    repeat: int
    budget_sec: float  # the full budget, also for the tuner that gets half of it
    spent_sec: float
    baseline: Config
    pick: Config
    details: Any  # a peer's runs, or autotune's run folder


@dataclass(frozen=True)
class Timing:
    case: str
    target: float
    point: Config
    seed: int
    limit_sec: float
    run: Run


class Results:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._tunings: list[Tuning] = []
        self._timings: list[Timing] = []
        for line in file.read_text().splitlines() if file.exists() else []:
            keys = json.loads(line)
            if "run" in keys:
                self._timings.append(Timing(**{**keys, "run": Run(**keys["run"])}))
            else:
                self._tunings.append(Tuning(**keys))

    def add(self, record: Tuning | Timing) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with self.file.open("ab", buffering=0) as file:
            file.write(f"{json.dumps(asdict(record))}\n".encode())
        (self._tunings if isinstance(record, Tuning) else self._timings).append(record)

    def tunings(self, case: str, budget_sec: float | None) -> list[Tuning]:
        """Those with the target of the case's last tuning, and by default with its budget."""
        own = [tuning for tuning in self._tunings if tuning.case == case]
        latest = {
            (tuning.tuner, tuning.repeat): tuning
            for tuning in own
            if (tuning.target, tuning.budget_sec)
            == (own[-1].target, budget_sec or own[-1].budget_sec)
        }
        return [latest[key] for key in sorted(latest)]

    def timings(self, case: str, target: float, point: Config) -> dict[int, Timing]:
        """By seed."""
        return {
            timing.seed: timing
            for timing in self._timings
            if (timing.case, timing.target, timing.point) == (case, target, point)
        }
