"""Isolation by an overlay, which a run mounts over the project in a namespace of its own."""

import contextlib
import os
import stat
from dataclasses import replace
from pathlib import Path

import psutil

from autotune.agent.files.view import FileView, is_within
from autotune.runner.local.isolation.project import Project


def why_no_overlay(project: Project, homes: list[str]) -> str | None:
    """What in the project an overlay would get wrong, even where one can be mounted."""
    for partition in psutil.disk_partitions(all=True):
        mount = partition.mountpoint
        if mount not in project.roots and is_within(mount, project.roots):
            return f"{mount} is a mount of its own"
    owner = os.geteuid(), os.getegid()
    for path, status in project.entries.items() if owner[0] else ():
        # A user namespace maps one user and one group, and cannot write anyone else's file.
        if (status.st_uid, status.st_gid) != owner and path not in project.roots:
            is_wanted = any(is_within(wanted, [path]) for wanted in project.wanted)
            if (is_wanted or is_within(path, homes)) and _may_be_written(path, status):
                return f"{path} belongs to another user or group"
    return None


def _may_be_written(path: str, status: os.stat_result) -> bool:
    """A file that is not writable itself may still be renamed, or hold writable ones."""
    return stat.S_ISDIR(status.st_mode) or any(
        os.access(entry, os.W_OK) for entry in (path, os.path.dirname(path))
    )


def _bound_sockets() -> set[str]:
    """Those that were bound by an absolute path, also in a folder that was not listed."""
    with contextlib.suppress(OSError), open("/proc/net/unix", errors="surrogateescape") as table:
        paths = {line.rstrip("\n").split(maxsplit=7)[-1] for line in table}
        return {os.path.realpath(path) for path in paths if path[0] == "/"}
    return set()


class Overlay:
    def __init__(self, project: Project) -> None:
        self.roots, self._hidden = project.roots, project.hidden
        entries = project.entries
        self._sockets = {path for path in entries if stat.S_ISSOCK(entries[path].st_mode)}

    def prepare(self, view: FileView, folder: Path, scratch: str) -> FileView:
        """The run's writes will go below ``folder``, but for those to ``scratch``."""
        overlays = []
        for index, root in enumerate(self.roots):
            upper, work = folder / f"upper-{index}", folder / f"work-{index}"
            upper.mkdir()
            work.mkdir()
            overlays.append([root, str(upper), str(work)])
        # A socket cannot be reached through an overlay.
        found = filter(os.path.exists, self._sockets | _bound_sockets())
        sockets = (path for path in found if not is_within(path, [scratch, *self._hidden]))
        binds = [[path, path] for path in (scratch, *sockets) if is_within(path, self.roots)]
        view = replace(view, overlays=overlays, binds=binds)
        for hidden in self._hidden:
            if os.path.exists(hidden) and (whiteout := self.place(view, hidden)):
                with contextlib.suppress(FileExistsError):
                    os.mknod(whiteout, stat.S_IFCHR)
        return view

    def with_folder(self, view: FileView, real: str, seen: str) -> FileView:
        """Shows a real folder at a new path in the scratch folder."""
        os.mkdir(seen)
        return replace(view, binds=[*view.binds, [real, seen]])

    def place(self, view: FileView, path: str) -> str | None:
        """Where to put a file that the run is to see at this path. None if it is not covered."""
        for root, upper, _ in view.overlays:
            if is_within(path, [root]):
                os.makedirs(os.path.dirname(upper + path.removeprefix(root)), exist_ok=True)
                return upper + path.removeprefix(root)
        return None

    def environ(self) -> dict[str, str]:
        return {}

    def original(self, path: str) -> str:
        return path

    def written(self, view: FileView) -> dict[str, str]:
        """Where each file that the run wrote is now, by its path in the project."""
        files = {}
        for root, upper, _ in view.overlays:
            for parent, _, names in os.walk(upper):
                for path in (os.path.join(parent, name) for name in names):
                    if stat.S_ISREG(os.lstat(path).st_mode):
                        files[root + path.removeprefix(upper)] = path
        return files

    def reset(self) -> None:
        """Nothing is left to undo, since each run has an overlay of its own."""
