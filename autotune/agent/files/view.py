"""How one run is to see the files. The tuner writes this, and the run's processes read it."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

VIEW_FILE = "view.json"
VIEW_VARIABLE = "AUTOTUNE_FILES"  # holds the path of that file
NO_PROBE_VARIABLE = "AUTOTUNE_NO_PROBE"  # set where files are watched but no work is counted

# What stops a write that would reach an existing file, from the most capable to the least.
SECCOMP, LANDLOCK, PYTHON = "seccomp", "landlock", "python"


@dataclass(frozen=True)
class FileView:
    workdir: str
    log: str = ""  # the processes append the files that they use to this one
    ignored: list[str] = field(default_factory=list)  # folders that are left out of the log
    syncs: bool = False  # an fsync really waits for the disk, so that a diagnosis sees its cost

    # With an overlay: each folder with its upper and work folders. Then come pairs of a real path
    # and the path at which the run sees it, whatever the overlays cover.
    overlays: list[list[str]] = field(default_factory=list)
    binds: list[list[str]] = field(default_factory=list)

    # With a private copy: where each folder's copy is, and the folders inside that have none.
    copies: dict[str, str] = field(default_factory=dict)
    not_copied: list[str] = field(default_factory=list)
    copies_folder: str = ""  # all copies lie below it

    guard: str = ""  # one of the three above, unless the run is not isolated
    guard_socket: str = ""  # for seccomp
    guard_log: str = ""  # of the files that were created outside, and the writes that were refused
    private: list[str] = field(default_factory=list)  # folders in which anything may be changed
    closed: list[str] = field(default_factory=list)  # folders in which nothing may even be created

    def write(self, path: str) -> None:
        with open(path, "w") as file:
            json.dump(asdict(self), file)

    @classmethod
    def read(cls, path: str) -> FileView:
        with open(path) as file:
            return cls(**json.load(file))

    def in_copy(self, path: str) -> str:
        """Where an absolute path leads in the private copy. Other paths are returned as given."""
        plain = os.path.normpath(path)
        for folder, copy in self.copies.items():
            if is_within(plain, [folder]) and not is_within(plain, self.not_copied):
                return copy + (path if path.startswith(folder) else plain)[len(folder) :]
        return path

    def in_copy_by_links(self, path: str) -> str:
        """As ``in_copy``, also for a path that gets there through a link, such as /scratch."""
        moved = self.in_copy(path)
        if moved != path or not os.path.isabs(path) or is_within(path, self.private):
            return moved
        folder, name = os.path.split(path)
        real = os.path.realpath(path) if os.path.isdir(path) else f"{_real_folder(folder)}/{name}"
        return path if (moved := self.in_copy(real)) == real else moved


@functools.lru_cache(maxsize=4096)
def _real_folder(folder: str) -> str:
    return os.path.realpath(folder).rstrip(os.sep)


def is_within(path: str, folders: Iterable[str]) -> bool:
    """True if the path is one of the folders, or lies below one. All must be normalised."""
    return any(path == up or path.startswith(up.rstrip(os.sep) + os.sep) for up in folders)
