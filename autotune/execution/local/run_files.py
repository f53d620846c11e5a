"""Gives each run its view of the files, and afterwards finds out what it did with them."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from autotune.agent.files.view import FileView
from autotune.execution.job import Job, TrainerCopy
from autotune.execution.local.file_log import FileLog
from autotune.execution.local.isolation.choice import Isolation
from autotune.execution.local.isolation.overlay import Overlay
from autotune.execution.local.isolation.private_copy import PrivateCopy
from autotune.execution.local.isolation.project import home_folders
from autotune.execution.local.isolation.write_guard import WriteGuard
from autotune.execution.tasks import ProfileTask
from autotune.file_use import FileUse
from autotune.records import TrainerCode
from autotune.store.run import MAX_WRITTEN_BYTES, written_folder
from autotune.targets.loaded_files import shell_scripts

# One run may fill this share of the room for writes, so that the first does not take it all.
_RUN_SHARE = 1 / 4
_BLOCK_BYTES = 4096  # the least that a file takes on disk


@dataclass(frozen=True)
class _Opened:
    copy: TrainerCopy
    view: FileView
    way: Overlay | PrivateCopy | None
    guard: WriteGuard | None


class RunFiles:
    def __init__(
        self, code: TrainerCode, run_folder: Path, scratch: Path, notify: Callable[[str], None]
    ) -> None:
        self._code, self._notify, self.workdir = code, notify, code.workdir
        self._run_folder, self._scratch = os.path.realpath(run_folder), os.path.realpath(scratch)
        self._opened: list[_Opened] = []
        self._stack = contextlib.ExitStack()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Encloses one job, from ``open`` to ``use``."""
        self._opened = []
        with self._stack:
            yield

    def open(self, job: Job, copy: TrainerCopy, folder: Path) -> FileView:
        """``folder`` is the copy's scratch folder. Raises SpaceError if it cannot be isolated."""
        log, trial_dir = folder / "files.log", copy.invocation.folder
        log.touch()
        own = [os.path.realpath(path) for path in (self._scratch, trial_dir) if path]
        ignored = [*own, *filter(None, [trial_dir])]
        view, way, guard = FileView(self._code.workdir, str(log), ignored), None, None
        view = replace(view, syncs=isinstance(job.task, ProfileTask))
        if job.isolates:
            way = self._isolation.for_copy(len(self._opened))
            view = way.prepare(view, folder, own)
            self._stack.callback(way.reset)
            if isinstance(way, PrivateCopy) and self._isolation.is_guarded:
                view = replace(view, guard_socket=str(folder / "guard"))
                guard = WriteGuard(folder / "guard", way.folder, way.roots, own)
                self._stack.callback(guard.close)
        self._opened.append(_Opened(copy, view, way, guard))
        return view

    def use(self, job: Job) -> FileUse:
        """Call it once the job's processes have ended. Of several copies, the first is recorded."""
        first = self._opened[0]
        way, log = first.way, Path(first.view.log)
        scripts = shell_scripts(first.copy.invocation.argv, self._code.workdir)
        if way is None:
            files = FileLog(log, self._code, home_folders(self._code), original=str)
            return files.use(scripts, job.loaded_files, isolated=None)
        written = {
            path: now for path, now in way.written(first.view).items() if "__pycache__" not in path
        }
        files = FileLog(log, self._code, way.roots, way.original)
        refused = first.guard.refused if first.guard else []
        return replace(
            files.use(scripts, job.loaded_files, isolated=written),
            refused=files.names(path for path in refused if "__pycache__" not in path),
            kept_bytes=self._keep(written, first.copy, MAX_WRITTEN_BYTES - job.kept_bytes),
        )

    def original(self, path: str) -> str:
        """The user's own path for one that the job saw."""
        way = self._opened[0].way
        return way.original(path) if way else path

    @cached_property
    def _isolation(self) -> Isolation:
        return Isolation(self._code, self._run_folder, self._scratch, self._notify)

    def _keep(self, written: Mapping[str, str], copy: TrainerCopy, room_bytes: int) -> int:
        """Copies the smallest files first to the run folder, and returns the bytes they take."""
        room_bytes, kept_bytes = min(room_bytes, int(_RUN_SHARE * MAX_WRITTEN_BYTES)), 0
        folder = Path(self._run_folder, written_folder(copy.log))
        sizes = {path: max(os.path.getsize(now), _BLOCK_BYTES) for path, now in written.items()}
        for path in sorted(sizes, key=sizes.__getitem__):
            if kept_bytes + sizes[path] > room_bytes:
                break
            name = os.path.relpath(path, os.path.realpath(self._code.workdir))
            place = folder / (path.lstrip(os.sep) if name.startswith("../") else name)
            with contextlib.suppress(OSError):  # as with a log, a full disk fails no measurement
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(written[path], place)
                kept_bytes += sizes[path]
        return kept_bytes
