"""The messages and files through which the tuner and a trainer's processes talk.

Each run has a scratch folder, which ``TRIAL_VARIABLE`` names. Every process of the trainer writes
JSON lines to a FIFO in that folder, and the tuner creates a file there to ask for the end.

A script's interpreter may have another release of autotune, whose ``Meter`` also speaks this
protocol. So a ``Reading`` and a ``TrialContext`` ignore unknown fields, and a new field needs a
default. Any other change must increment ``VERSION``.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from .counters import PHASES, Counters

VERSION = 1
TRIAL_VARIABLE = "AUTOTUNE_TRIAL"

# Names in a run's scratch folder.
READINGS_FIFO = "readings"
OUTPUT_FIFO = "output"
STOP_FILE = "stop"
LAUNCH_FILE = "launch.json"
PICKLE_FILE = "trainer.pickle"
RESULT_FILE = "result.json"

# Names in a fork server's folder, and its first reply.
REQUESTS_FIFO = "requests"
REPLIES_FIFO = "replies"
READY = "ready"


@dataclass(frozen=True)
class TrialContext:
    """What every process of a run inherits, as JSON in ``TRIAL_VARIABLE``."""

    folder: str
    seed: int
    speed_trial: bool
    profile: bool = False  # the probe also watches forward passes, at some cost
    # The names of functions whose env steps the user says are evaluation, or training.
    evaluation: Sequence[str] = ()
    training: Sequence[str] = ()
    reads_length: bool = False  # the probe also reads the run's length from the script's loops

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def current(cls) -> TrialContext:
        return cls(**_known_fields(cls, json.loads(os.environ[TRIAL_VARIABLE])))


@dataclass(frozen=True)
class LaunchSpec:
    """What a worker or a fork server is to run. A function with no module or file is pickled."""

    path: list[str]  # the value of sys.path
    name: str
    module: str
    file: str
    function: str
    config: dict[str, Any] = field(default_factory=dict)
    argv: list[str] = field(default_factory=list)  # a script's sys.argv
    environ: dict[str, str] = field(default_factory=dict)  # variables to set after a fork
    libraries: list[str] = field(default_factory=list)  # modules that a fork server imports

    def write(self, folder: Path) -> None:
        (folder / LAUNCH_FILE).write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> LaunchSpec:
        return cls(**json.loads((folder / LAUNCH_FILE).read_text()))


@dataclass(frozen=True)
class Reading:
    """One process's running totals at one moment of the machine's monotonic clock."""

    source: str
    time: float
    steps: int = 0
    updates: int = 0
    samples: int = 0
    phase_sec: dict[str, float] = field(default_factory=dict)
    episodes: int = 0
    return_sum: float = 0.0
    mark: bool = False  # taken at a cycle boundary: this process's first step after its update
    ranked: bool = False  # the process is one of several ranks that update together
    polls: bool = False  # the process checks meter.running
    by_meter: bool = True  # False if it was counted by the probe or read from the output
    acts: Sequence[float] = (0, 0, 0.0)  # as in Counters
    lags: Sequence[float] = (0, 0.0)  # as in Counters
    evaluation_steps: int = 0
    evaluating: bool = False  # a thread is inside meter.phase("evaluation")
    revisions: int = 0  # as in Counters; the totals may have fallen when this has risen
    # The episodes that a smoothed return may use: the number of their series, their count, the sum
    # of their returns, and how many must be averaged. It is empty if only the totals are known.
    smoothing: Sequence[float] = ()
    # The latest whole evaluation: its number, from 1, its episodes, their mean return, and the
    # standard error of that mean.
    evaluation: Sequence[float] = ()
    compile_sec: float = 0.0  # that JAX has spent on tracing and compiling
    cycles: int = 0  # as in Counters
    not_finite: int = 0  # as in ReturnChecks, like the next
    fingerprint: int = 0


@dataclass(frozen=True)
class AgentFailure:
    """Says why some counts will not arrive, although the trainer may be running well."""

    error: str
    is_fatal: bool = False  # the probe has stopped counting in some process

    def encode(self) -> bytes:
        message = {"version": VERSION, "error": self.error[:200], "is_fatal": self.is_fatal}
        return json.dumps(message).encode() + b"\n"


_READING = (
    f'{{"version":{VERSION},'
    + '"source":"%s","time":%.6f,"steps":%d,"updates":%d,"samples":%d,"phase_sec":{'
    + ",".join(f'"{name}":%.6f' for name in PHASES)
    + '},"episodes":%d,"return_sum":%.12e,"mark":%d,"ranked":%d,"polls":%d,"by_meter":%d,'
    + '"acts":[%d,%d,%.6f],"lags":[%d,%.12e],"evaluation_steps":%d,"evaluating":%d,'
    + '"revisions":%d,"smoothing":[%d,%d,%.12e,%d],"evaluation":[%d,%d,%.7g,%.4g],'
    + '"compile_sec":%.2f,"cycles":%d,"not_finite":%d,"fingerprint":%d}\n'
)


def encode_reading(
    source: str, now: float, counters: Counters, flags: tuple[bool, bool, bool, bool]
) -> bytes:
    """``flags`` are a Reading's ``mark``, ``ranked``, ``polls`` and ``by_meter``.

    The line is formatted by hand, since json.dumps took most of the time spent on publishing.
    """
    return_sum = counters.return_sum if math.isfinite(counters.return_sum) else 0.0
    series, episodes, smoothed_sum, window = counters.smoothing()
    line = _READING % (
        *(source, now, counters.steps, counters.updates, counters.samples),
        *counters.phase_sec.values(),
        *(counters.episodes, return_sum, *flags, *counters.acts, *counters.lags),
        *(counters.evaluation_steps, bool(counters.evaluating_threads), counters.revisions),
        *(series, episodes, smoothed_sum if math.isfinite(smoothed_sum) else 0.0, window),
        *(*counters.evaluations.latest, counters.compile_sec, counters.cycles),
        *(counters.return_checks.not_finite, counters.return_checks.fingerprint),
    )
    return line.encode()


def decode(line: bytes) -> Reading | AgentFailure:
    """A line that cannot be read gives a failure, so that it is never dropped in silence."""
    try:
        message = json.loads(line)
        version = message.get("version", 1)  # a message without one is in version 1
        if version > VERSION:
            return AgentFailure(f"the trainer's autotune is newer (protocol {version})")
        if "error" in message:
            return AgentFailure(**_known_fields(AgentFailure, message))
        return Reading(**_known_fields(Reading, message))
    except (ValueError, TypeError, AttributeError) as error:
        return AgentFailure(f"a reading could not be decoded: {error}")


def _known_fields(record: type, message: dict[str, Any]) -> dict[str, Any]:
    return {known.name: message[known.name] for known in fields(record) if known.name in message}
