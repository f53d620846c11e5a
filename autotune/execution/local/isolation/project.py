"""Finds out what the user's project consists of, and so what isolating it takes."""

import os
import stat
import tempfile
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from autotune.agent.files.view import is_within
from autotune.records import TrainerCode
from autotune.store.run import RUN_FILE, TRIALS_FOLDER, WRITTEN_FOLDER
from autotune.targets.loaded_files import is_installed

# These folders are large and no trainer writes to them, so their files are not listed.
_TOOL_FOLDERS = {".git", ".hg", "node_modules", "site-packages"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_SYSTEM_FOLDERS = ("/dev", "/proc", "/sys")
_REPOSITORY_MARKS = (".git", ".hg", ".svn")
_PROJECT_MARKS = (
    *("pyproject.toml", "setup.py", "setup.cfg"),
    *("requirements.txt", "environment.yml", "Pipfile", "pixi.toml"),
)
# These hold more than one project, even if a repository or a requirements.txt lies there.
_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/home", "/Users", "/mnt", "/opt", "/usr/local", "/etc")
# A program here belongs to a tool, and pyenv and Homebrew are repositories themselves.
_PROGRAM_FOLDERS = ("bin", "shims")


@dataclass
class Project:
    """The folders that hold the trainer, and where their links lead.

    All paths are absolute, and no folder in them is a link.
    """

    roots: list[str]  # none lies within another; a link may make a single file one
    entries: dict[str, os.stat_result] = field(default_factory=dict)  # a folder before its files
    unlisted: list[str] = field(default_factory=list)  # folders whose files are no entries
    hidden: list[str] = field(default_factory=list)  # earlier runs' writes, which no run may see
    is_complete: bool = True


def home_folders(code: TrainerCode) -> list[str]:
    """The trainer's folders, each widened to the repository or project that encloses it."""
    workdir = os.path.realpath(code.workdir)
    return _outermost(
        own if own != workdir and os.path.basename(own) in _PROGRAM_FOLDERS else _root_of(own)
        for own in trainer_folders(code)
    )


def _root_of(folder: str) -> str:
    shared = (*_SHARED_FOLDERS, os.path.expanduser("~"), tempfile.gettempdir())
    real = [Path(os.path.realpath(own)) for own in shared]
    above = [Path(folder), *Path(folder).parents]
    above = [own for own in above if not any(other.is_relative_to(own) for other in real)]
    # A submodule is part of the repository that lists it.
    for marks in ((".gitmodules",), _REPOSITORY_MARKS, _PROJECT_MARKS):
        for own in above:
            if any(os.path.lexists(own / mark) for mark in marks):
                return str(own)
            if os.path.isdir(own / ".git"):
                break
    return folder


def trainer_folders(code: TrainerCode) -> list[str]:
    """The working folder, and the folders of the scripts that the command names."""
    scripts = [os.path.realpath(file) for file in code.source_files if not is_installed(file)]
    return _outermost([os.path.realpath(code.workdir), *map(os.path.dirname, scripts)])


def survey(
    homes: list[str], workdir: str, run_folder: str, scratch: str, max_entries: int
) -> Project:
    """Lists the shallowest entries first, and stops after ``max_entries``."""
    project = Project(list(homes))
    project.hidden = [os.path.join(run_folder, name) for name in (WRITTEN_FOLDER, TRIALS_FOLDER)]
    workdir, pending = os.path.realpath(workdir), deque(homes)
    while pending:
        path = pending.popleft()
        if path in project.entries or path in project.hidden:
            continue
        if len(project.entries) >= max_entries:
            project.is_complete = False
            break
        try:
            status = project.entries[path] = os.lstat(path)
        except OSError:  # the user's own training may have just removed it
            continue
        if stat.S_ISDIR(status.st_mode):
            is_scratch = path == scratch
            pending += _unlisted(project, path) if is_scratch else _children(project, path, workdir)
        elif stat.S_ISLNK(status.st_mode):
            target = os.path.realpath(path)
            if _needs_protection(target, homes) and not is_within(target, project.roots):
                project.roots.append(target)
                pending.append(target)
    project.roots = _outermost(project.roots)
    return project


def _children(project: Project, folder: str, workdir: str) -> list[str]:
    try:
        names = os.listdir(folder)
    except OSError:
        return _unlisted(project, folder)
    is_tool = os.path.basename(folder) in _TOOL_FOLDERS or _ENVIRONMENT_MARKS.intersection(names)
    if is_tool and not is_within(workdir, [folder]):
        return _unlisted(project, folder)
    if RUN_FILE in names:
        project.hidden.append(os.path.join(folder, WRITTEN_FOLDER))
    return [os.path.join(folder, name) for name in names]


def _unlisted(project: Project, folder: str) -> list[str]:
    project.unlisted.append(folder)
    return []


def _needs_protection(target: str, homes: list[str]) -> bool:
    """A link to a folder above the project, such as the home folder, does not make that part."""
    is_above = target == os.sep or any(is_within(home, [target]) for home in homes)
    if is_above or is_within(target, _SYSTEM_FOLDERS):
        return False
    return os.access(target, os.W_OK) and not is_installed(target)


def _outermost(folders: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(folders))
    return [own for own in distinct if not is_within(own, set(distinct) - {own})]
