"""Finds out what the user's project consists of, and so what isolating it takes."""

import os
import stat
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from autotune.agent.files.view import is_within
from autotune.records import TrainerCode
from autotune.store.run import RUN_FILE, TRIALS_FOLDER, WRITTEN_FOLDER
from autotune.targets.loaded_files import is_installed

# These folders are large and no trainer writes to them, so their files are not listed.
_TOOL_FOLDERS = {".git", ".hg", "node_modules", "site-packages"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
_SYSTEM_FOLDERS = ("/dev", "/proc", "/sys")


@dataclass
class Project:
    """The working folder, the folders of the trainer's scripts, and where their links lead.

    All paths are absolute, and no folder in them is a link.
    """

    roots: list[str]  # none lies within another; a link may make a single file one
    entries: dict[str, os.stat_result] = field(default_factory=dict)  # a folder before its files
    unlisted: list[str] = field(default_factory=list)  # folders whose files are no entries
    hidden: list[str] = field(default_factory=list)  # earlier runs' writes, which no run may see
    is_complete: bool = True


def home_folders(code: TrainerCode) -> list[str]:
    scripts = [os.path.realpath(file) for file in code.source_files if not is_installed(file)]
    return _outermost([os.path.realpath(code.workdir), *map(os.path.dirname, scripts)])


def survey(code: TrainerCode, run_folder: str, scratch: str, max_entries: int) -> Project:
    """Lists the shallowest entries first, and stops after ``max_entries``."""
    project = Project(home_folders(code))
    project.hidden = [os.path.join(run_folder, name) for name in (WRITTEN_FOLDER, TRIALS_FOLDER)]
    homes, pending = list(project.roots), deque(project.roots)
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
            pending += _children(project, path) if path != scratch else _unlisted(project, path)
        elif stat.S_ISLNK(status.st_mode):
            target = os.path.realpath(path)
            if _needs_protection(target, homes) and not is_within(target, project.roots):
                project.roots.append(target)
                pending.append(target)
    project.roots = _outermost(project.roots)
    return project


def _children(project: Project, folder: str) -> list[str]:
    try:
        names = os.listdir(folder)
    except OSError:
        return _unlisted(project, folder)
    is_tool = os.path.basename(folder) in _TOOL_FOLDERS or _ENVIRONMENT_MARKS.intersection(names)
    if is_tool and folder not in project.roots[:1]:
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
