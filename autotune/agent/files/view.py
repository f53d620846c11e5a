"""How one run is to see the files, and the rule for its writes.

The tuner writes the view, and the run's processes read it.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import json
import os
import stat
import time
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


# The rule for an isolated run's writes: no file that existed before the run is ever changed.
# Anything may change in the run's private folders. Elsewhere the run may create files, which are
# logged so that the tuner can take them away afterwards, and may change only those. The tuner
# applies the rule to system calls. Where it cannot, each Python process applies it to itself.

# What a call does to a path.
WRITE, CHANGE, CREATE, REMOVE, REPLACE = "write", "change", "create", "remove", "replace"
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

KERNEL_FOLDERS = ("/dev", "/proc", "/sys")  # they hold devices and settings, and no one's files
SHARED_MEMORY = "/dev/shm"  # which may hold files after all
_MAX_LINKS = 40  # as in Linux


class GuardLog:
    """All the processes that apply the rule append to one file, and read each other's lines."""

    def __init__(self, path: str) -> None:
        self._path, self._read_bytes = path, 0
        # A folder comes before its files. A file that was to be removed, or that an earlier run
        # left, has its identity here, since someone else may have taken its name since.
        self.created: dict[str, list[int] | None] = {}
        self.refused: dict[str, None] = {}

    def add(self, kind: str, path: str, known_as: list[int] | None = None) -> None:
        with open(self._path, "ab", buffering=0) as file:
            file.write(json.dumps([kind, path, known_as]).encode() + b"\n")

    def refresh(self) -> GuardLog:
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(self._read_bytes)
            *lines, _ = file.read().split(b"\n")
            for line in lines:
                self._read_bytes += len(line) + 1
                kind, path, known_as = json.loads(line)
                getattr(self, kind)[path] = known_as
        return self

    def has_created(self, path: str, status: os.stat_result) -> bool:
        return path in self.created and self.created[path] in (None, identity(status))


def identity(status: os.stat_result) -> list[int]:
    return [status.st_ino, status.st_mtime_ns]


class WriteRule:
    def __init__(self, view: FileView) -> None:
        self._view, self._log, self._began = view, GuardLog(view.guard_log), time.time()

    def check_open(self, path: str, flags: int, pid: int | None = None) -> None:
        if flags & os.O_CREAT and flags & os.O_EXCL:
            self.check(CREATE, path, pid=pid)
        elif flags & WRITE_FLAGS:
            self.check(WRITE, path, follows_links=True, flags=flags, pid=pid)

    def check_rename(self, source: str, target: str, pid: int | None = None) -> None:
        old, new = self.check(REMOVE, source, pid=pid), self.check(REPLACE, target, pid=pid)
        moved = _root(pid) + old
        if not (self._is_private(new) or os.path.islink(moved)):
            for parent, folders, files in os.walk(moved):
                for name in folders + files:
                    self._log.add("created", os.path.join(new + parent[len(moved) :], name))

    def check(
        self,
        action: str,
        path: str,
        follows_links: bool = False,
        flags: int = 0,
        pid: int | None = None,
    ) -> str:
        """Returns the path with its links resolved, or raises the OSError that the call must give.

        ``path`` is absolute, as process ``pid`` sees it. ``flags`` are those of an open.
        """
        path = self._resolved(path, follows_links, bool(flags & os.O_TRUNC), pid)
        if self._is_private(path):
            return path
        try:
            status = os.lstat(_root(pid) + path)
        except OSError:
            if action in (CREATE, REPLACE) or flags & os.O_CREAT:
                self._create(path)
            return path
        if action == CREATE:  # the call fails by itself
            return path
        if self._log.refresh().has_created(path, status):
            is_going = action == REMOVE and not stat.S_ISDIR(status.st_mode)
            if is_going or self._log.created[path]:
                self._log.add("created", path, identity(status) if is_going else None)
        elif action == WRITE:
            if stat.S_ISREG(status.st_mode) and os.access(_root(pid) + path, os.W_OK):
                self._refuse(path)
        # A socket is created by bind, which is not watched.
        elif not (stat.S_ISSOCK(status.st_mode) and status.st_ctime > self._began - 1):
            self._refuse(path)
        return path

    def _is_private(self, path: str) -> bool:
        is_kernels = is_within(path, KERNEL_FOLDERS) and not is_within(path, [SHARED_MEMORY])
        return is_kernels or is_within(path, self._view.private)

    def _create(self, path: str) -> None:
        folder = os.path.dirname(path)
        if not os.path.isdir(folder) and os.path.isdir(self._view.in_copy(folder)):
            self._refuse(path)  # Python made the folder in the copy, and this program cannot see it
        # Inside a container of the run's own, the path may be new and yet be taken out here.
        if os.access(folder, os.W_OK) and not os.path.lexists(path):
            is_open = folder == SHARED_MEMORY or (
                self._view.guard == SECCOMP and is_within(path, self._view.not_copied)
            )
            if is_within(path, self._view.closed) and not is_open:
                self._refuse(path)
            self._log.add("created", path)

    def _refuse(self, path: str) -> None:
        # Python does without bytecode that it cannot write, and so does not need another try.
        if not (path.endswith("__pycache__") or ".pyc" in os.path.basename(path)):
            self._log.add("refused", path)
        raise OSError(errno.EROFS, "autotune keeps its trials from changing this", path)

    def _resolved(self, path: str, follows_last: bool, empties: bool, pid: int | None) -> str:
        """The file that the call would change, once any link from the copy is a file of its own.

        os.path.realpath would resolve the links of this process's view, not those of the run's.
        """
        done, names, links = os.sep, path.rstrip(os.sep).split(os.sep)[::-1], 0
        while names:
            name = names.pop()
            if pid and done == "/proc" and name in ("self", "thread-self"):
                name = str(pid)
            step = os.path.normpath(os.path.join(done, name))
            try:
                target = os.readlink(_root(pid) + step) if names or follows_last else ""
            except OSError:
                target = ""
            if target and not names and self._leads_out_of_copy(step, target):
                _replace_by_copy(step, target, empties)
                target = ""
            if target and (links := links + 1) <= _MAX_LINKS:
                names += target.rstrip(os.sep).split(os.sep)[::-1]
                step = os.sep if os.path.isabs(target) else done
            done = step
        return done

    def _leads_out_of_copy(self, link: str, target: str) -> bool:
        folder = self._view.copies_folder
        if not (folder and is_within(link, [folder]) and os.path.isabs(target)):
            return False
        is_runs = self._is_private(target) or target in self._log.refresh().created
        return not is_runs and os.path.isfile(target)


def _root(pid: int | None) -> str:
    return f"/proc/{pid}/root" if pid else ""


def _replace_by_copy(link: str, original: str, empties: bool) -> None:
    import shutil

    draft = f"{link}.autotune-{os.getpid()}"
    shutil.copyfile(os.devnull if empties else original, draft)
    shutil.copystat(original, draft)
    os.replace(draft, link)
