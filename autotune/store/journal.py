"""Starts or resumes a run folder, and appends to it.

A folder whose measurements would not compare with new ones is refused.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

import filelock
import psutil

from autotune.errors import AutotuneError, ResumeError
from autotune.launch.captured import EVERYTHING
from autotune.launch.digest import text_digest
from autotune.records.measurements import Measurement, SpeedMeasurement, Stage, TrainerCode
from autotune.space.experiment import Experiment, target_of
from autotune.space.request import Request
from autotune.space.secret_keys import respelled
from autotune.space.values import identity
from autotune.store import codec, migrate
from autotune.store.disk import sync_folder, unused_path, write_atomically, writing
from autotune.store.run import (
    EARLIER_FILE,
    FORMAT,
    HEADER,
    LOGS_FOLDER,
    MEASUREMENTS_FILE,
    OUTPUT_FILES,
    RUN_FILE,
    TRIALS_FOLDER,
    UNFINISHED_FILE,
    WRITTEN_FOLDER,
    Earlier,
    Header,
    Revision,
    Run,
    read_run,
)

_LOCK_FILE = ".lock"
_NAMES_SHOWN = 5
_IF_MADE_ANEW = " Make a timestamp or a random name inside the function, where it is not compared."


class Journal:
    """A run folder on which this process holds the lock."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._given: set[str] = set()  # a remote run's log reaches the disk only when the run ends
        self._header_bytes = (run.folder / RUN_FILE).read_bytes()
        self._stored_bytes = _size(run.folder / MEASUREMENTS_FILE)

    def check_intact(self) -> None:
        """Raises AutotuneError if the folder was emptied, removed or replaced meanwhile."""
        folder = self.run.folder
        with contextlib.suppress(OSError):
            is_whole = _size(folder / MEASUREMENTS_FILE) >= self._stored_bytes
            if is_whole and (folder / RUN_FILE).read_bytes() == self._header_bytes:
                return
        raise AutotuneError(
            f"{RUN_FILE} or {MEASUREMENTS_FILE} was removed from {folder}, or replaced, while "
            "autotune was using it. Nothing more is written there. To start again, remove the "
            "folder or choose another with --out."
        )

    def next_places(self, label: str) -> tuple[str, Path]:
        """Unused paths for a run's log, relative to the run folder, and for its {trial_dir}."""
        folder = Path(os.path.abspath(self.run.folder))
        is_discovery = label.startswith(Stage.DISCOVER)  # those runs have numbers of their own
        stem = label if is_discovery else f"{len(self.run.measurements):04}-{label}"
        for attempt in count():
            name = f"{stem}-{attempt}" if attempt else stem
            log, trial_dir = f"{LOGS_FOLDER}/{name}.log", folder / TRIALS_FOLDER / name
            if not (log in self._given or (folder / log).exists() or trial_dir.exists()):
                break
        self._given.add(log)
        return log, trial_dir

    def compare_with(self, earlier: Earlier) -> None:
        measurement = json.loads(codec.encode(earlier.measurement))
        stored = {"folder": earlier.folder, "measurement": measurement}
        write_atomically(self.run.folder / EARLIER_FILE, json.dumps(stored) + "\n")
        self.run = replace(self.run, earlier=earlier)

    def append(self, measurement: Measurement) -> None:
        """The line is on disk when this returns. A line torn by a crash is ended first."""
        path = self.run.folder / MEASUREMENTS_FILE
        line = codec.encode(measurement)
        self.check_intact()
        with writing(path), path.open("a+b") as file:
            path.with_name(UNFINISHED_FILE).touch()
            size = file.seek(0, os.SEEK_END)
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                line = b"\n" + line
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._stored_bytes = size + len(line)
        if not size:
            sync_folder(path.parent)
        run = replace(self.run, is_unfinished=True)
        if isinstance(measurement, SpeedMeasurement) and measurement.stage is Stage.DISCOVER:
            self.run = replace(run, discovery_runs=(*run.discovery_runs, measurement))
        else:
            self.run = replace(run, measurements=(*run.measurements, measurement))

    def finish(self) -> None:
        """Notes that every stage has ended."""
        (self.run.folder / UNFINISHED_FILE).unlink(missing_ok=True)
        self.run = replace(self.run, is_unfinished=False)


@contextlib.contextmanager
def open_journal(
    folder: Path,
    experiment: Experiment,
    trainer: TrainerCode,
    seed: int | None,
    space_file: str | None = None,
    is_diagnosis: bool = False,
    is_discovered: bool = False,
) -> Iterator[Journal]:
    """Start a run folder, or resume a search's. A ``seed`` of None keeps the folder's own."""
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
        now = datetime.now(UTC).isoformat(timespec="seconds")
        header = Header(
            format=FORMAT,
            seed=seed or 0,
            trainer=trainer.id,
            workdir=os.path.relpath(trainer.workdir, folder),
            history=(Revision(0, now, experiment.asked.model_dump(), experiment.machine.versions),),
            machine=experiment.machine,
            import_name=trainer.import_name,
            space_file=space_file,
            is_diagnosis=is_diagnosis,
            is_discovered=is_discovered,
            absolute_workdir=trainer.workdir,
            captured=trainer.captured,
        )
        yield Journal(_begin(folder, header, seed))
    finally:
        lock.release()


def _begin(folder: Path, header: Header, seed: int | None) -> Run:
    stored = read_run(folder) if (folder / RUN_FILE).exists() else None
    revision = header.history[0]
    if stored and any(m.ok for m in stored.measurements):
        if stored.header.is_diagnosis or header.is_diagnosis:
            kind = "diagnosis" if stored.header.is_diagnosis else "search"
            raise ResumeError(
                f"{folder} holds a {kind}, which is kept. Choose another folder with --out."
            )
        old = _spelled_as(stored.header, Request.model_validate(revision.request))
        experiment = Experiment(Request.model_validate(old.request), old.machine)
        comparable = replace(stored, header=old, experiment=experiment)
        _refuse_edits(comparable, header)
        _refuse_differences(comparable, header)
        history, last = old.history, old.history[-1]
        asked = experiment.asked.model_dump()  # with the keys that were added since
        if (asked, last.versions) != (revision.request, revision.versions):
            history += (replace(revision, first_measurement=len(stored.measurements)),)
        header = replace(
            old,
            format=FORMAT,
            seed=old.seed if seed is None else seed,
            workdir=header.workdir,
            absolute_workdir=header.absolute_workdir,
            captured=header.captured,
            space_file=header.space_file,
            history=history,
            # Keep the first description, unless the GPUs were swapped for others of that model.
            machine=old.machine if _uuids(old) == _uuids(header) else header.machine,
        )
    elif stored and stored.measurements:
        _set_aside(stored)
    if stored is None or stored.header != header:
        _write_header(folder, header)
    return read_run(folder)


def _spelled_as(header: Header, given: Request) -> Header:
    """The header, with the ``given`` request's text wherever that means the same."""
    stored = Request.model_validate(header.request)
    request = migrate.upgraded_words(respelled(stored, given), given, header.format)
    if request == stored:
        return header
    last = replace(header.history[-1], request=request.model_dump())
    name = target_of(request).name if request.command else header.trainer.name
    trainer = replace(header.trainer, name=name)
    return replace(header, history=(*header.history[:-1], last), trainer=trainer)


def _refuse_differences(stored: Run, new: Header) -> None:
    old, differences = stored.header, []
    then, now = stored.experiment.asked, Request.model_validate(new.request)
    names = [
        target_of(request).name if request.command else request.trainer for request in (then, now)
    ]
    if names[0] != names[1]:
        differences.append(f"the trainer was {names[0]} and is now {names[1]}")
    elif replace(old.trainer, name=new.trainer.name) != new.trainer:
        differences.append(f"the code of {names[1]}, or a value that it reads, has changed")

    before, after = _facts(then, now), _facts(now, then)
    differences += [
        f"{name} was {before.get(name, 'not set')} and is now {after.get(name, 'not set')}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]
    differences += [
        f"{name} was {earlier} and is now {today}"
        for name, (earlier, today) in old.machine.differences(new.machine).items()
    ]
    if differences:
        raise ResumeError(
            f"{stored.folder} cannot be resumed: {'; '.join(differences)}. Its measurements "
            "would not compare. Undo the change, or start a new folder with --out (out= in Python)."
        )


def _facts(request: Request, other: Request) -> dict[str, str]:
    config = request.config_file
    # An entry may come or go with its knob, since trials with other knobs are set apart anyway.
    unshared_knobs = [f"{{{name}}}" for name in request.space if name not in other.space]
    entries = {f"flags.{key}": text for key, text in (request.flags or {}).items()}
    entries |= {f"overrides.{key}": value for key, value in request.overrides.items()}
    is_as_it_stands = request.flags is not None
    given = request.baseline.items() if is_as_it_stands else ()
    entries |= {f"baseline.{name}": value for name, value in given if name in other.baseline}
    changes = config.set if config else {}
    return {
        **{k: identity(v) for k, v in entries.items() if not _has_any(v, unshared_knobs)},
        **({"flags": "given"} if is_as_it_stands else {}),
        **{f"fixed.{name}": identity(value) for name, value in request.fixed.items()},
        **{f"environ.{name}": identity(value) for name, value in request.environ.items()},
        **({"trial_args": " ".join(request.trial_args)} if request.trial_args else {}),
        "progress": _progress_settings(request.progress.model_dump()),
        "config_file.set": identity(
            {k: v for k, v in changes.items() if not _has_any(v, unshared_knobs)}
        ),
        "the digest of the config file": text_digest([config.text if config else ""]),
    }


def _has_any(template: Any, placeholders: list[str]) -> bool:
    return any(placeholder in str(template) for placeholder in placeholders)


def _progress_settings(section: dict[str, Any]) -> str:
    """Leaves out the pattern for returns, which affects no speed and may be added for verify."""
    given = {key: value for key, value in section.items() if value not in (None, "auto", [])}
    return identity({key: value for key, value in given.items() if key != "returns"})


def _refuse_edits(stored: Run, new: Header) -> None:
    if stored.header.trainer.name != new.trainer.name:  # which says more than any of its files
        return
    edits = [f"the file {name}" for name in stored.changed_files(Path(new.absolute_workdir or ""))]
    changed = _changed_values(stored.header, new)
    values = [f"the value of {name}" for name in changed if name != EVERYTHING]
    edits += values
    is_sent = new.captured and not (new.import_name or new.request.get("command"))
    if is_sent and not edits and EVERYTHING not in (stored.header.captured or {}):
        raise ResumeError(
            f"{stored.folder} cannot be resumed: the release that wrote it did not record all the "
            f"constants and values of {new.trainer.name}, so its measurements may be of another "
            "function. autotune.load still reads it. Start a new folder with out=."
        )
    if not edits and EVERYTHING in changed and stored.header.trainer == new.trainer:
        edits = ["a constant, an inner function or a part of a value"]
    if edits:
        hint = _IF_MADE_ANEW if values and EVERYTHING in (new.captured or {}) else ""
        raise ResumeError(
            f"{stored.folder} cannot be resumed: the code of {new.trainer.name}, or a value that "
            f"it reads, has changed ({', '.join(edits[:_NAMES_SHOWN])}). Its measurements would "
            "not compare. Undo the change, or start a new folder with --out (out= in Python)."
            + hint
        )


def _changed_values(old: Header, new: Header) -> list[str]:
    before, now = old.captured, new.captured
    if before is None or now is None:
        return []
    # A module's attribute is listed only while it differs from the module's source.
    names = [name for name in now | before if "." in name or (name in before and name in now)]
    return [name for name in names if before.get(name) != now.get(name)]


def _write_header(folder: Path, header: Header) -> None:
    write_atomically(folder / RUN_FILE, json.dumps(HEADER.dump_python(header), indent=1) + "\n")
    sync_folder(folder)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _uuids(header: Header) -> list[str]:
    return [gpu.uuid for gpu in header.machine.gpus]


def _refuse_foreign_files(folder: Path) -> None:
    if found := [name for name in (MEASUREMENTS_FILE, *OUTPUT_FILES) if (folder / name).exists()]:
        raise ResumeError(
            f"{folder} holds {found[0]} but no {RUN_FILE}, so it cannot be resumed, and a search "
            "would overwrite that file. Choose another folder with --out."
        )


def _set_aside(run: Run) -> None:
    """Moves a folder's failed runs into a subfolder, so that a fixed trainer can start again."""
    folder = run.folder
    aside = unused_path(folder / "failed")
    with writing(aside):
        (aside / LOGS_FOLDER).mkdir(parents=True)
        # Logs are moved one by one, since the user may keep logs of their own in that folder.
        logs = [f"{LOGS_FOLDER}/{Path(m.log).stem}.log" for m in run.measurements]
        _write_header(aside, run.header)
        for name in (*logs, *OUTPUT_FILES, WRITTEN_FOLDER, MEASUREMENTS_FILE):
            if (folder / name).exists():
                (folder / name).rename(aside / name)


def _remove_dead_drafts(folder: Path) -> None:
    for draft in folder.glob(".*.draft"):
        match = re.fullmatch(r"\.(.+)\.(\d+)\.draft", draft.name)
        if match and match[1] in (RUN_FILE, *OUTPUT_FILES) and not psutil.pid_exists(int(match[2])):
            draft.unlink(missing_ok=True)
