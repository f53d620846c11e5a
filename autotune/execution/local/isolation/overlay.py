"""Isolation by an overlay, which a run mounts over the project in a namespace of its own."""

import os
import stat
from dataclasses import replace
from pathlib import Path

import psutil

from autotune.agent.files.view import FileView, is_within
from autotune.execution.local.isolation.project import Project


def why_no_overlay(project: Project) -> str | None:
    """What in the project an overlay would get wrong, even where one can be mounted."""
    for partition in psutil.disk_partitions(all=True):
        mount = partition.mountpoint
        if mount not in project.roots and is_within(mount, project.roots):
            return f"{mount} is a mount of its own"
    if file := next((root for root in project.roots if not os.path.isdir(root)), None):
        return f"a link leads to the single file {file}"
    owner = os.geteuid(), os.getegid()
    for path, status in project.entries.items() if owner[0] else ():
        # A user namespace maps one user and one group, and cannot write anyone else's file.
        if (status.st_uid, status.st_gid) != owner and _may_be_written(path, status):
            return f"{path} belongs to another user or group"
    return None


def _may_be_written(path: str, status: os.stat_result) -> bool:
    """A file that is not writable itself may still be renamed, or hold writable ones."""
    return stat.S_ISDIR(status.st_mode) or any(
        os.access(own, os.W_OK) for own in (path, os.path.dirname(path))
    )


class Overlay:
    def __init__(self, project: Project) -> None:
        self.roots, self._hidden = project.roots, project.hidden

    def prepare(self, view: FileView, folder: Path, writable: list[str]) -> FileView:
        """The run's writes will go below ``folder``, but for those to the ``writable`` folders."""
        overlays = []
        for index, root in enumerate(self.roots):
            upper, work = folder / f"upper-{index}", folder / f"work-{index}"
            upper.mkdir()
            work.mkdir()
            for hidden in self._hidden:
                if is_within(hidden, [root]) and os.path.exists(hidden):
                    whiteout = upper / os.path.relpath(hidden, root)
                    whiteout.parent.mkdir(parents=True, exist_ok=True)
                    if not whiteout.exists():
                        os.mknod(whiteout, stat.S_IFCHR)
            overlays.append([root, str(upper), str(work)])
        writable = [own for own in writable if is_within(own, self.roots)]
        return replace(view, overlays=overlays, writable=writable)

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
