"""What a run folder holds, and how it is read."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from autotune.errors import ResumeError
from autotune.records import RATE, Machine, Measurement, Stage, TrainerId
from autotune.space.problem import Problem
from autotune.space.request import Request
from autotune.space.space import Space

FORMAT = 1
RUN_FILE = "run.json"
MEASUREMENTS_FILE = "measurements.jsonl"
LOGS_FOLDER = "logs"
TRIALS_FOLDER = "trials"
OUTPUT_FILES = (
    *("trials.csv", "pareto.csv", "verify.csv"),
    *("recommended.yaml", "summary.json", "report.html"),
)


@dataclass(frozen=True)
class Revision:
    """The request and the package versions under which measurements were taken, from one on."""

    first_measurement: int
    at: str
    request: dict[str, Any]
    versions: dict[str, str]


@dataclass(frozen=True)
class Header:
    """``run.json``."""

    format: int
    seed: int
    trainer: TrainerId
    workdir: str  # relative to the run folder
    history: Annotated[tuple[Revision, ...], Field(min_length=1)]
    machine: Machine
    import_name: str | None = None  # of a function, for `autotune run`
    space_file: str | None = None  # in the workdir; verify takes its settings from there
    is_diagnosis: bool = False

    @property
    def request(self) -> dict[str, Any]:
        return self.history[-1].request


@dataclass(frozen=True)
class Run:
    folder: Path
    header: Header
    space: Space
    measurements: tuple[Measurement, ...]
    unreadable_lines: int = 0

    @property
    def speed_runs(self) -> list[Measurement]:
        return [m for m in self.measurements if m.stage is not Stage.VERIFY]

    @property
    def workdir(self) -> Path:
        return Path(os.path.abspath(self.folder / self.header.workdir))


HEADER = TypeAdapter(Header)
MEASUREMENT = TypeAdapter(Measurement)


def read_run(folder: Path) -> Run:
    """Needs no lock, no trainer and no GPU, and writes nothing. Raises ResumeError."""
    header = _read_header(folder)
    try:
        space = Space(Request.model_validate(header.request), header.machine)
    except (ValidationError, Problem) as error:
        raise _damaged(folder, error) from None
    return Run(folder, header, space, *_read_measurements(folder))


def _read_header(folder: Path) -> Header:
    try:
        data = json.loads((folder / RUN_FILE).read_bytes())
        version = data["format"]
        if version > FORMAT:
            raise ResumeError(
                f"{folder} is in format {version}, and this autotune reads up to format {FORMAT}. "
                "Upgrade rl-autotune to open it."
            )
        return HEADER.validate_python(data)
    except (FileNotFoundError, NotADirectoryError):
        usual = Path("results", folder.stem)
        hint = f" Did you mean {usual}?" if os.path.exists(usual / RUN_FILE) else ""
        raise ResumeError(f"{folder} is not a run folder: it has no {RUN_FILE}.{hint}") from None
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damaged(folder, error) from None


def _damaged(folder: Path, error: Exception) -> ResumeError:
    cause = str(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return ResumeError(
        f"{folder / RUN_FILE} cannot be read ({cause}). Restore it from a copy, or upgrade "
        "rl-autotune if a newer release wrote it."
    )


def _read_measurements(folder: Path) -> tuple[tuple[Measurement, ...], int]:
    measurements, unreadable = [], 0
    try:
        lines = (folder / MEASUREMENTS_FILE).read_bytes().splitlines()
    except FileNotFoundError:
        lines = []
    except OSError as error:
        raise ResumeError(f"{error.filename} cannot be read: {error.strerror}.") from None
    for line in filter(bytes.strip, lines):
        try:
            measurement = MEASUREMENT.validate_python(json.loads(line))
            if not _can_be(measurement):
                raise ValueError("it lacks its main figure, or has one that cannot be")
            measurements.append(measurement)
        except (ValueError, RecursionError):
            unreadable += 1
    return tuple(measurements), unreadable


def _can_be(measurement: Measurement) -> bool:
    if measurement.stage is Stage.VERIFY:
        learning = measurement.learning
        return learning is not None and (not measurement.ok or 0 < learning.seconds < math.inf)
    if line := measurement.timeline:
        columns = (line.steps, line.cpu_sec, line.ram_gib, line.acts, *line.phase_sec.values())
        cuts = len(line.sec)
        if not 0 <= line.steady_from < cuts - 1 or any(len(c) not in (0, cuts) for c in columns):
            return False
    figures = [measurement.metrics.get(RATE, 0) or math.nan, *measurement.metrics.values()]
    return not measurement.ok or all(0 <= figure < math.inf for figure in figures)
