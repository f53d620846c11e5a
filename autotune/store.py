"""The run folder. ``run.json`` and ``measurements.jsonl`` are its only source of truth."""

import contextlib
import errno
import json
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import filelock
import psutil
from pydantic import Field, TypeAdapter, ValidationError

from autotune.errors import AutotuneError, ResumeError
from autotune.records import RATE, Invocation, Machine, Measurement, Trainer, TrainerId
from autotune.space.digest import text_digest
from autotune.space.problem import Problem
from autotune.space.request import Request
from autotune.space.space import Space
from autotune.space.values import identity

FORMAT = 1
RUN_FILE = "run.json"
MEASUREMENTS_FILE = "measurements.jsonl"
LOGS_FOLDER = "logs"
TRIALS_FOLDER = "trials"
OUTPUT_FILES = ("trials.csv", "pareto.csv", "recommended.yaml", "summary.json", "report.html")
_LOCK_FILE = ".lock"

# The RAM that a kernel reports moves a little from boot to boot.
_SAME_RAM_SHARE = 0.05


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
    def workdir(self) -> Path:
        return Path(os.path.abspath(self.folder / self.header.workdir))


_HEADER = TypeAdapter(Header)
_MEASUREMENT = TypeAdapter(Measurement)


def read_run(folder: Path) -> Run:
    """Needs no lock, no trainer and no GPU, and writes nothing. Raises ResumeError."""
    header = _read_header(folder)
    try:
        space = Space(Request.model_validate(header.request), header.machine)
    except (ValidationError, Problem) as error:
        raise _damaged(folder, error) from None
    return Run(folder, header, space, *_read_measurements(folder))


class Journal:
    """A run folder that this process alone may add to."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def next_places(self, trial: int) -> tuple[str, Path]:
        """A new log, relative to the folder, and trial folder. An interrupted run keeps its own."""
        folder = Path(os.path.abspath(self.run.folder))
        for attempt in count():
            name = f"{len(self.run.measurements):04}-trial-{trial}{f'-{attempt}' * bool(attempt)}"
            log, trial_dir = f"{LOGS_FOLDER}/{name}.log", folder / TRIALS_FOLDER / name
            if not (folder / log).exists() and not trial_dir.exists():
                break
        return log, trial_dir

    def append(self, measurement: Measurement) -> None:
        """On disk when this returns. A line torn by a crash is left, and closed by the next."""
        path = self.run.folder / MEASUREMENTS_FILE
        line = json.dumps(_MEASUREMENT.dump_python(measurement), allow_nan=False).encode() + b"\n"
        with _writing(path), path.open("a+b") as file:
            size = file.seek(0, os.SEEK_END)
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                line = b"\n" + line
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        if not size:
            _sync_folder(path.parent)
        self.run = replace(self.run, measurements=(*self.run.measurements, measurement))


@contextlib.contextmanager
def open_journal(
    folder: Path, space: Space, trainer: Trainer, seed: int | None
) -> Iterator[Journal]:
    """Start a run folder, or resume one. A ``seed`` of None keeps the folder's own."""
    try:
        if not (folder / RUN_FILE).exists():
            _refuse_foreign_files(folder)
        folder.mkdir(parents=True, exist_ok=True)
        # The kernel drops this lock when its holder dies, so a dead search never blocks.
        lock = filelock.FileLock(folder / _LOCK_FILE)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise ResumeError(
            f"Another search is running in {folder}. Wait for it, or choose another folder "
            "with --out. `autotune report` works meanwhile."
        ) from None
    except OSError as error:
        raise ResumeError(
            f"{folder} cannot be a run folder: {error.strerror}. Choose another with --out."
        ) from None
    try:
        _remove_dead_drafts(folder)
        yield Journal(_begin(folder, space, trainer, seed))
    finally:
        lock.release()


def write_atomically(path: Path, text: str) -> None:
    """A reader, or a crash, finds the old file or the new one, whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        with _writing(path):
            with draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_files(invocation: Invocation) -> None:
    """Make the run's own folder, if it uses one."""
    if invocation.folder is not None:
        with _writing(Path(invocation.folder)):
            os.makedirs(invocation.folder, exist_ok=True)
        for name, text in invocation.files.items():
            write_atomically(Path(invocation.folder, name), text)


def _begin(folder: Path, space: Space, trainer: Trainer, seed: int | None) -> Run:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    revision = Revision(0, now, space.asked.model_dump(), space.machine.versions)
    header = Header(
        format=FORMAT,
        seed=seed or 0,
        trainer=trainer.id,
        workdir=os.path.relpath(trainer.workdir, folder),
        history=(revision,),
        machine=space.machine,
        import_name=trainer.import_name,
    )
    stored = read_run(folder) if (folder / RUN_FILE).exists() else None
    if stored and any(m.ok for m in stored.measurements):
        _refuse_differences(stored, header)
        old = stored.header
        history, last = old.history, old.history[-1]
        if (last.request, last.versions) != (revision.request, revision.versions):
            history += (replace(revision, first_measurement=len(stored.measurements)),)
        header = replace(
            old,
            seed=old.seed if seed is None else seed,
            workdir=header.workdir,
            history=history,
            # The cards may be others of the same kind. The rest still describes the first start.
            machine=old.machine if _uuids(old) == _uuids(header) else header.machine,
        )
    elif stored and stored.measurements:
        _set_aside(stored)
    if stored is None or stored.header != header:
        text = json.dumps(_HEADER.dump_python(header), indent=1)
        write_atomically(folder / RUN_FILE, text + "\n")
        _sync_folder(folder)
    return read_run(folder)


def _uuids(header: Header) -> list[str]:
    return [gpu.uuid for gpu in header.machine.gpus]


def _refuse_foreign_files(folder: Path) -> None:
    if found := [name for name in (MEASUREMENTS_FILE, *OUTPUT_FILES) if (folder / name).exists()]:
        raise ResumeError(
            f"{folder} holds {found[0]} but no {RUN_FILE}, so it cannot be resumed, and a search "
            "would overwrite that file. Choose another folder with --out."
        )


def _set_aside(run: Run) -> None:
    """Nothing in the folder ever ran, so a mended trainer may start afresh. Nothing is deleted."""
    folder = run.folder
    aside = next(path for n in count(1) if not (path := folder / f"failed-{n}").exists())
    with _writing(aside):
        (aside / LOGS_FOLDER).mkdir(parents=True)
        # By name, since the folder of logs may hold the user's own too.
        logs = [f"{LOGS_FOLDER}/{Path(m.log).stem}.log" for m in run.measurements]
        (aside / RUN_FILE).write_bytes((folder / RUN_FILE).read_bytes())
        for name in (*logs, *OUTPUT_FILES, MEASUREMENTS_FILE):
            if (folder / name).exists():
                (folder / name).rename(aside / name)


def _refuse_differences(stored: Run, new: Header) -> None:
    old, differences = stored.header, []
    if old.trainer.name != new.trainer.name:
        differences.append(f"the trainer was {old.trainer.name} and is now {new.trainer.name}")
    elif old.trainer != new.trainer:
        differences.append(f"the code of {new.trainer.name}, or a value that it reads, has changed")

    def facts(header: Header) -> dict[str, str]:
        machine, config = header.machine, header.request["config_file"] or {}
        return {
            **{f"fixed.{name}": identity(v) for name, v in header.request["fixed"].items()},
            **{f"environ.{name}": identity(v) for name, v in header.request["environ"].items()},
            "progress": _given(header.request["progress"]),
            "config_file.set": identity(config.get("set")),
            "the digest of the config file": text_digest([config.get("text", "")]),
            "the CPU": machine.cpu,
            "the count of usable cores": str(machine.cores),
            "the list of GPUs": ", ".join(gpu.name for gpu in machine.gpus) or "empty",
        }

    before, now = facts(old), facts(new)
    differences += [
        f"{name} was {before.get(name, 'not set')} and is now {now.get(name, 'not set')}"
        for name in {**before, **now}
        if before.get(name) != now.get(name)
    ]
    old_gib, new_gib = old.machine.ram_gib, new.machine.ram_gib
    if abs(old_gib - new_gib) > _SAME_RAM_SHARE * old_gib:
        differences.append(f"the RAM was {old_gib:g} GiB and is now {new_gib:g} GiB")
    if differences:
        raise ResumeError(
            f"{stored.folder} cannot be resumed: {'; '.join(differences)}. Its measurements "
            "would not compare. Undo the change, or start a new folder with --out (out= in Python)."
        )


def _given(section: dict[str, Any]) -> str:
    return identity({key: value for key, value in section.items() if value not in (None, "auto")})


def _read_header(folder: Path) -> Header:
    try:
        data = json.loads((folder / RUN_FILE).read_bytes())
        version = data["format"]
        if version > FORMAT:
            raise ResumeError(
                f"{folder} is in format {version}, and this autotune reads up to format {FORMAT}. "
                "Upgrade rl-autotune to open it."
            )
        return _HEADER.validate_python(data)
    except (FileNotFoundError, NotADirectoryError):
        raise ResumeError(f"{folder} is not a run folder: it has no {RUN_FILE}.") from None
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
            measurement = _MEASUREMENT.validate_python(json.loads(line))
            figures = [measurement.metrics.get(RATE, 0) or math.nan, *measurement.metrics.values()]
            if measurement.ok and not all(0 <= figure < math.inf for figure in figures):
                raise ValueError("it has no rate, or a figure that cannot be")
            measurements.append(measurement)
        except (ValueError, RecursionError):
            unreadable += 1
    return tuple(measurements), unreadable


def _sync_folder(folder: Path) -> None:
    """A new file's name reaches the disk with its folder. Not every file system can be asked."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove_dead_drafts(folder: Path) -> None:
    for draft in folder.glob(".*.draft"):
        match = re.fullmatch(r"\.(.+)\.(\d+)\.draft", draft.name)
        if match and match[1] in (RUN_FILE, *OUTPUT_FILES) and not psutil.pid_exists(int(match[2])):
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise AutotuneError(
            f"{path} cannot be written: {error.strerror}. The measurements stored so far are "
            f"kept. {'Free some space' if full else 'Mend that'}, then run the command again."
        ) from error
