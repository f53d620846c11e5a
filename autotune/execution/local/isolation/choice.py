"""Chooses how to isolate a project on this machine, by trying each way before the first run."""

import os
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from autotune.agent.files.view import FileView
from autotune.errors import SpaceError
from autotune.execution.local.isolation.overlay import Overlay, why_no_overlay
from autotune.execution.local.isolation.private_copy import PrivateCopy
from autotune.execution.local.isolation.project import (
    Project,
    home_folders,
    survey,
    trainer_folders,
)
from autotune.execution.local.isolation.write_guard import WriteGuard
from autotune.execution.local.reaper import import_path
from autotune.execution.local.scratch import remove_tree
from autotune.records import GIB, TrainerCode
from autotune.text import plain_lines, size

# An overlay needs no list of the files. This many are only checked for what it would get wrong.
_CHECKED_ENTRIES = 150_000
MAX_COPIED_ENTRIES = 500_000
MAX_UNGUARDED_BYTES = 2 * GIB  # without a write guard, every file must really be copied
# Enters a view, and writes a file in its working folder.
_TRY = (
    "import sys; from autotune.agent.files import enter, view; "
    "enter.enter(view.FileView.read(sys.argv[1])); open(sys.argv[2], 'w')"
)


class Isolation:
    """Raises SpaceError if the project cannot be protected."""

    def __init__(
        self, code: TrainerCode, run_folder: str, scratch: str, notify: Callable[[str], None]
    ) -> None:
        self._workdir, self._scratch = code.workdir, scratch
        self._copies: dict[int, PrivateCopy] = {}
        self._overlay: Overlay | None = None
        self.is_guarded = False
        whole, least = home_folders(code), trainer_folders(code)
        if os.sep in least:
            raise _impossible(os.sep, "it is the whole file system")
        wider = [root for root in whole if root not in least]
        # A large repository is not worth copying for the sake of one folder in it.
        if wider and (why := self._choose(whole, run_folder, _CHECKED_ENTRIES, notify)):
            notify(
                f"Only {' and '.join(least)} can be protected from the trials' writes, and not the "
                f"rest of {' and '.join(wider)}: {why}. If the script saves files there, stop now "
                "and send its output to {trial_dir}."
            )
        elif wider:
            return
        if why := self._choose(least, run_folder, MAX_COPIED_ENTRIES, notify):
            raise _impossible(self._workdir, why)

    def _choose(
        self, homes: list[str], run_folder: str, max_copied: int, notify: Callable[[str], None]
    ) -> str | None:
        """Takes the first way that protects these folders, or returns why none does."""
        listed = partial(survey, homes, self._workdir, run_folder, self._scratch)
        self._project = listed(_CHECKED_ENTRIES)
        no_overlay = why_no_overlay(self._project) or self._try_overlay()
        if no_overlay is None:
            self._overlay = Overlay(self._project)
            return None

        if not self._project.is_complete and max_copied > _CHECKED_ENTRIES:
            self._project = listed(max_copied)
        no_guard = self._try_guard()
        self.is_guarded = no_guard is None
        if no_copy := _why_no_copy(self._project, no_guard):
            return f"no overlay can be used ({no_overlay}), and {no_copy}"
        limit = "fails" if self.is_guarded else f"cannot be stopped ({no_guard})"
        notify(
            f"Trials run in a private copy of {homes[0]}, since no overlay can be used "
            f"({no_overlay}). If code other than Python writes into the project by an absolute "
            f"path that is not in the command, that {limit}: give it a relative one."
        )
        return None

    def for_copy(self, index: int) -> Overlay | PrivateCopy:
        """Copies of the trainer that run side by side must not see each other's writes."""
        if self._overlay:
            return self._overlay
        if index not in self._copies:
            folder = os.path.join(self._scratch, f"p{index}")
            self._copies[index] = PrivateCopy(self._project, folder, self._workdir, self.is_guarded)
        return self._copies[index]

    def _try_overlay(self) -> str | None:
        """Why it fails, or None."""
        overlay = Overlay(self._project)
        return self._try(
            lambda view, folder: _enter(overlay.prepare(view, folder, [self._scratch]), folder)
        )

    def _try_guard(self) -> str | None:
        def attempt(view: FileView, folder: Path) -> str | None:
            with closing(WriteGuard(folder / "guard", "", [str(folder / "file")], [])) as guard:
                error = _enter(replace(view, guard_socket=str(folder / "guard")), folder)
            return None if str(folder / "file") in guard.refused else error or "it had no effect"

        return self._try(attempt)

    def _try(self, attempt: Callable[[FileView, Path], str | None]) -> str | None:
        if sys.platform != "linux":
            return "that needs Linux"
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        try:
            return attempt(FileView(self._workdir), folder)
        except OSError as error:
            return error.strerror or str(error)
        finally:
            remove_tree(folder)


def _enter(view: FileView, folder: Path) -> str | None:
    view.write(str(folder / "view"))
    command = [sys.executable, "-BP", "-c", _TRY, str(folder / "view"), str(folder / "file")]
    environ = {**os.environ, "PYTHONPATH": os.pathsep.join(import_path())}
    tried = subprocess.run(command, env=environ, stdin=subprocess.DEVNULL, capture_output=True)
    if not tried.returncode:
        return None
    lines = plain_lines(tried.stderr) or [f"a test of it ended with status {tried.returncode}"]
    return lines[-1].rpartition("] ")[2]


def _why_no_copy(project: Project, no_guard: str | None) -> str | None:
    if not project.is_complete:
        return f"it has over {len(project.entries):,} files, which is too many for a private copy"
    total = sum(own.st_size for own in project.entries.values() if stat.S_ISREG(own.st_mode))
    if no_guard and total > MAX_UNGUARDED_BYTES:
        return f"its {size(total)} would all have to be copied, for want of seccomp ({no_guard})"
    return None


def _impossible(folder: str, why: str) -> SpaceError:
    return SpaceError(
        f"{folder} cannot be protected from the trials' writes: {why}. No trial has started. Run "
        "from a folder that holds only the code, and name the data by an absolute path. Or send "
        "the script's output to {trial_dir}, and set `isolate: false` in the space file."
    )
