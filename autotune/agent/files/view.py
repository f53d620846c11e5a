"""How one run is to see the files. The tuner writes this, and the run's processes read it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

VIEW_FILE = "view.json"
VIEW_VARIABLE = "AUTOTUNE_FILES"  # holds the path of that file
NO_PROBE_VARIABLE = "AUTOTUNE_NO_PROBE"  # set where files are watched but no work is counted


@dataclass(frozen=True)
class FileView:
    workdir: str
    log: str = ""  # the processes append the files that they use to this one
    ignored: list[str] = field(default_factory=list)  # folders that are left out of the log
    # With an overlay: each folder with its upper and work folders, and what stays writable in them.
    overlays: list[list[str]] = field(default_factory=list)
    writable: list[str] = field(default_factory=list)
    # With a private copy: where each folder's copy is, and the folders inside that have none.
    copies: dict[str, str] = field(default_factory=dict)
    not_copied: list[str] = field(default_factory=list)
    guard_socket: str = ""
    syncs: bool = False  # an fsync really waits for the disk, so that a diagnosis sees its cost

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


def is_within(path: str, folders: Iterable[str]) -> bool:
    """True if the path is one of the folders, or lies below one. All must be normalised."""
    return any(path == folder or path.startswith(folder + os.sep) for folder in folders)
