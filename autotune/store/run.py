"""What a run folder holds, and how it is read."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from autotune.config.experiment import Experiment
from autotune.config.request import Request
from autotune.errors import ConfigError, ResumeError
from autotune.records import LearningMeasurement, Machine, Measurement, SpeedMeasurement, TrainerId
from autotune.store import codec

FORMAT = 2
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
    """The request and the package versions that apply from ``first_measurement`` on."""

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
    experiment: Experiment
    measurements: tuple[Measurement, ...]
    unreadable_lines: int = 0

    @property
    def speed_runs(self) -> list[SpeedMeasurement]:
        return [m for m in self.measurements if isinstance(m, SpeedMeasurement)]

    @property
    def learning_runs(self) -> list[LearningMeasurement]:
        return [m for m in self.measurements if isinstance(m, LearningMeasurement)]

    @property
    def workdir(self) -> Path:
        return Path(os.path.abspath(self.folder / self.header.workdir))


HEADER = TypeAdapter(Header)


def read_run(folder: Path) -> Run:
    """Needs no lock, no trainer and no GPU, and writes nothing. Raises ResumeError."""
    header = _read_header(folder)
    try:
        experiment = Experiment(Request.model_validate(header.request), header.machine)
    except (ValidationError, ConfigError) as error:
        raise _damaged(folder, error) from None
    return Run(folder, header, experiment, *_read_measurements(folder))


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
    """Returns the measurements, and the number of lines that could not be read."""
    try:
        lines = (folder / MEASUREMENTS_FILE).read_bytes().splitlines()
    except FileNotFoundError:
        lines = []
    except OSError as error:
        raise ResumeError(f"{error.filename} cannot be read: {error.strerror}.") from None
    decoded = [codec.decode(line) for line in lines if line.strip()]
    return tuple(filter(None, decoded)), decoded.count(None)
