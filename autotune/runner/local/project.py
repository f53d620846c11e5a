"""Finds the folders that runs get a private view of, and lists what they hold."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autotune.agent.files.view import is_within
from autotune.launch.loaded_files import is_installed
from autotune.records.measurements import TrainerCode
from autotune.store.run import RUN_FILE, TRIALS_FOLDER, WRITTEN_FOLDER

# These folders are large and no trainer writes to them, so their files are not listed.
_TOOL_FOLDERS = {".git", ".hg", "node_modules", "site-packages"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_REPOSITORY_MARKS = (".git", ".hg", ".svn")
_PROJECT_MARKS = (
    *("pyproject.toml", "setup.py", "setup.cfg"),
    *("requirements.txt", "environment.yml", "Pipfile", "pixi.toml"),
)
# These hold more than one project, even if a repository or a requirements.txt lies there.
_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/home", "/Users", "/mnt", "/opt", "/usr/local", "/etc")
# A program here belongs to a tool, and pyenv and Homebrew are repositories themselves.
_PROGRAM_FOLDERS = ("bin", "shims")
# Listing and linking this many files takes a few seconds. A folder that does not fit is not listed,
# and the guard alone protects it until a run writes there.
_MAX_ENTRIES = 150_000
_MAX_ENTRIES_ELSEWHERE = 5_000  # of a folder outside the project in which a run has written


@dataclass
class Project:
    """The folders that hold the trainer, and the others that its runs write in.

    All paths are absolute, and no folder in them is a link.
    """

    roots: list[str]  # none lies within another
    wanted: Sequence[str] = ()  # the paths outside the listed folders that runs have asked to write
    entries: dict[str, os.stat_result] = field(default_factory=dict)  # a folder before its files
    unlisted: list[str] = field(default_factory=list)  # folders whose files are no entries
    hidden: list[str] = field(default_factory=list)  # earlier runs' writes, which no run may see


def home_folders(code: TrainerCode) -> list[str]:
    """The trainer's folders, each widened to the repository or project that encloses it."""
    workdir = os.path.realpath(code.workdir)
    return _outermost(
        folder
        if folder != workdir and os.path.basename(folder) in _PROGRAM_FOLDERS
        else _root_of(folder)
        for folder in _trainer_folders(code)
    )


def _root_of(folder: str) -> str:
    above = [up for up in (Path(folder), *Path(folder).parents) if not _is_shared(str(up))]
    # A submodule is part of the repository that lists it.
    for marks in ((".gitmodules",), _REPOSITORY_MARKS, _PROJECT_MARKS):
        for ancestor in above:
            if any(os.path.lexists(ancestor / mark) for mark in marks):
                return str(ancestor)
            if os.path.isdir(ancestor / ".git"):
                break
    return folder


def _is_shared(folder: str) -> bool:
    shared = (*_SHARED_FOLDERS, os.path.expanduser("~"), tempfile.gettempdir())
    return any(is_within(os.path.realpath(other), [folder]) for other in shared)


def _trainer_folders(code: TrainerCode) -> list[str]:
    """The working folder, and the folders of the scripts that the command names."""
    scripts = [os.path.realpath(file) for file in code.source_files if not is_installed(file)]
    return _outermost([os.path.realpath(code.workdir), *map(os.path.dirname, scripts)])


def survey(code: TrainerCode, wanted: Sequence[str], run_folder: str, scratch: str) -> Project:
    homes = home_folders(code)
    project = Project(_outermost([*homes, *map(_folder_around, wanted)]), wanted)
    project.hidden = [os.path.join(run_folder, name) for name in (WRITTEN_FOLDER, TRIALS_FOLDER)]
    lister = _Lister(project, [*_trainer_folders(code), *wanted], homes, scratch)
    for root in project.roots:
        project.entries[root] = os.lstat(root)
        lister.add_folder(root)
    return project


def _folder_around(path: str) -> str:
    """The widest small one, so that one more try is enough for a run that writes all over it."""
    folder, *above = (str(up) for up in Path(path).parents if up.is_dir())
    for wider in above:
        if _is_shared(wider) or os.path.ismount(folder):
            break
        if _Lister(Project([wider]), (), (), "").tree(wider, _MAX_ENTRIES_ELSEWHERE) is None:
            break
        folder = wider
    return folder


@dataclass
class _Lister:
    project: Project
    needed: Sequence[str]  # the folders on the way to these are listed, whatever their size
    homes: Sequence[str]
    scratch: str
    room: int = field(default_factory=lambda: _MAX_ENTRIES)

    def add_folder(self, folder: str) -> None:
        entries = self._entries(folder)
        self.project.entries |= entries
        for path in _folders(entries):
            if any(is_within(goal, [path]) for goal in self.needed):
                self.add_folder(path)
                continue
            if is_within(path, self.homes) and folder != os.sep:
                room = self.room // 2  # so that one large folder does not crowd out all the rest
            else:
                room = 0 if _is_shared(folder) else min(self.room, _MAX_ENTRIES_ELSEWHERE)
            tree = self.tree(path, room) if room else None
            self.room -= room if tree is None else len(tree)
            self.project.entries |= tree or {}
            if tree is None:
                self.project.unlisted.append(path)

    def tree(self, top: str, room: int) -> dict[str, os.stat_result] | None:
        """All that a folder holds, or None if that is more than ``room`` entries."""
        found: dict[str, os.stat_result] = {}
        pending = [top]
        while pending and len(found) <= room:
            folder = pending.pop()
            if self._is_left_out(folder):
                self.project.unlisted.append(folder)
            else:
                found |= (entries := self._entries(folder))
                pending += _folders(entries)
        return found if len(found) <= room else None

    def _is_left_out(self, folder: str) -> bool:
        if folder == self.scratch or os.path.basename(folder) in _TOOL_FOLDERS:
            return True
        is_environment = any(os.path.lexists(f"{folder}/{mark}") for mark in _ENVIRONMENT_MARKS)
        return is_environment or not os.access(folder, os.R_OK | os.X_OK)

    def _entries(self, folder: str) -> dict[str, os.stat_result]:
        entries = {}
        with contextlib.suppress(OSError):
            names = os.listdir(folder)
            if RUN_FILE in names:
                self.project.hidden.append(os.path.join(folder, WRITTEN_FOLDER))
            for path in (os.path.join(folder, name) for name in names):
                with contextlib.suppress(OSError):  # the user's own training may just remove it
                    if path not in self.project.hidden:
                        entries[path] = os.lstat(path)
        return entries


def _folders(entries: dict[str, os.stat_result]) -> list[str]:
    return [path for path, status in entries.items() if stat.S_ISDIR(status.st_mode)]


def _outermost(folders: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(folders))
    return [folder for folder in distinct if not is_within(folder, set(distinct) - {folder})]
