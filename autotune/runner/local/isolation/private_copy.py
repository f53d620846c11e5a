"""Isolation by a copy of the project, which is made once and is reset after each run.

The copy of ``/home/me/project`` is ``<folder>/home/me/project``. The folders above it hold links to
all their real contents, so that a relative path may leave the project as it always could.
"""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path

from autotune.agent.files.view import FileView, is_within
from autotune.records.measurements import GIB
from autotune.runner.local.cleanup import remove_tree
from autotune.runner.local.isolation.project import Project

# Python and shells find a script's neighbours from where it really is, so it must not be a link.
_SCRIPT_SUFFIXES = (".py", ".sh", ".bash")
# The guard copies any other file when a run first writes to it. Small ones are copied in advance
# only so that few links show, as in a listing.
_SMALL_FILE_BYTES, _MAX_SMALL_FILES = 64 * 1024, 2_000
# Without seccomp, that works only for writes from Python, so this much is copied in advance.
_MAX_COPIED_BYTES = 2 * GIB


class PrivateCopy:
    """Only a guard makes it safe, since a link writes through."""

    def __init__(self, project: Project, folder: str, workdir: str, has_seccomp: bool) -> None:
        self.roots, self.folder, self._unlisted = project.roots, folder, project.unlisted
        self._spellings = {root: folder + root for root in self.roots}
        self._wanted = project.wanted
        self._spellings.setdefault(workdir, folder + os.path.realpath(workdir))
        # By the original's path: what each folder of the copy holds, and what each link leads to.
        self._children: dict[str, set[str]] = {}
        self._links: dict[str, str] = {}
        self._copied: dict[str, tuple[int, ...]] = {}  # the signature of each file's copy
        self._times: dict[str, int] = {}  # of the folders, by which a script may find the latest
        self._stale: list[str] | None = None  # as found since the last run
        self._plan(project, has_seccomp)
        os.mkdir(folder)
        for name in self._children[os.sep]:
            self._create(os.sep + name)

    def prepare(self, view: FileView, folder: Path, scratch: str) -> FileView:
        return replace(
            view,
            workdir=self.folder + os.path.realpath(view.workdir),
            copies=self._spellings,
            not_copied=[path for path in (*self._unlisted, scratch) if is_within(path, self.roots)],
            copies_folder=os.path.dirname(self.folder),
        )

    def with_folder(self, view: FileView, real: str, seen: str) -> FileView:
        """Shows a real folder at a new path in the scratch folder."""
        os.symlink(real, seen)
        return replace(view, not_copied=[*view.not_copied, real])

    def place(self, view: FileView, path: str) -> str | None:
        """Where to put a file that the run is to see at this path. None if it is not covered."""
        listed = next(str(up) for up in Path(path).parents if os.path.lexists(f"{self.folder}{up}"))
        if os.path.islink(self.folder + listed):
            return None
        os.makedirs(os.path.dirname(self.folder + path), exist_ok=True)
        remove_tree(self.folder + path)
        return self.folder + path

    def environ(self) -> dict[str, str]:
        """Once runs write below the home folder, programs in any language must find its copy."""
        home = os.path.realpath(os.path.expanduser("~"))
        is_written = any(is_within(path, [home]) for path in self._wanted)
        return {"HOME": self.folder + home} if is_written and home in self._children else {}

    def original(self, path: str) -> str:
        return path.removeprefix(self.folder) if is_within(path, [self.folder]) else path

    def written(self, view: FileView) -> dict[str, str]:
        """Where each file that the run wrote is now, by its path in the project."""
        self._stale = list(self._find_stale(os.sep))
        copies = []
        for copy in (self.folder + path for path in self._stale):
            copies.append(copy)
            if not os.path.islink(copy):
                copies += [f"{up}/{name}" for up, _, names in os.walk(copy) for name in names]
        files = (copy for copy in copies if os.path.isfile(copy) and not os.path.islink(copy))
        return {self.original(copy): copy for copy in files}

    def reset(self) -> None:
        stale, self._stale = self._stale, None
        for path in list(self._find_stale(os.sep)) if stale is None else stale:
            parent, name = os.path.split(path)
            remove_tree(self.folder + path)
            if name in self._children[parent]:
                self._create(path)
            self._restore_time(parent)

    def _plan(self, project: Project, has_seccomp: bool) -> None:
        for above in {str(parent) for root in self.roots for parent in Path(root).parents}:
            self._children[above] = set()
            with contextlib.suppress(OSError):
                self._children[above].update(os.listdir(above))
            self._links |= {(child := os.path.join(above, n)): child for n in self._children[above]}
        sizes, unlisted = {}, set(self._unlisted)
        for path, status in project.entries.items():
            self._links[path] = path
            if stat.S_ISDIR(status.st_mode) and path not in unlisted:
                self._children[path], self._times[path] = set(), status.st_mtime_ns
            elif stat.S_ISLNK(status.st_mode):
                self._links[path] = self._target_in_copy(path)
            elif stat.S_ISREG(status.st_mode):
                sizes[path] = status.st_size
        self._copied = dict.fromkeys(_copied_in_advance(sizes, project.wanted, has_seccomp), ())
        for path in {*project.entries, *self._children} - {os.sep}:
            parent, name = os.path.split(path)
            self._children[parent].add(name)

    def _target_in_copy(self, link: str) -> str:
        try:
            written, target = os.readlink(link), os.path.realpath(link)
        except OSError:
            return link
        if not is_within(target, self.roots):
            return target
        is_direct = os.path.normpath(os.path.join(os.path.dirname(link), written)) == target
        return written if is_direct and not os.path.isabs(written) else self.folder + target

    def _create(self, path: str) -> None:
        copy = self.folder + path
        if path in self._children:
            os.mkdir(copy)
            for name in self._children[path]:
                self._create(os.path.join(path, name))
            self._restore_time(path)
            return
        if path in self._copied:
            try:
                shutil.copy2(path, copy)
                self._copied[path] = _signature(os.lstat(copy))
                return
            except (FileNotFoundError, PermissionError):  # a link to it fails in the same way
                del self._copied[path]
        os.symlink(self._links[path], copy)

    def _restore_time(self, path: str) -> None:
        if path in self._times:
            os.utime(self.folder + path, ns=(self._times[path], self._times[path]))

    def _find_stale(self, folder: str) -> Iterator[str]:
        """Each path at which the copy is no longer as it was made."""
        with os.scandir(self.folder + folder) as entries:
            present = {entry.name: entry for entry in entries}
        expected, prefix = self._children[folder], folder.rstrip(os.sep) + os.sep
        yield from (prefix + name for name in expected ^ present.keys())
        for name in expected & present.keys():
            path, entry = prefix + name, present[name]
            if path in self._children:
                is_same = entry.is_dir(follow_symlinks=False) and os.access(
                    entry, os.R_OK | os.W_OK
                )
                if is_same:
                    yield from self._find_stale(path)
            elif path in self._copied:
                is_same = _signature(entry.stat(follow_symlinks=False)) == self._copied[path]
            else:
                is_same = entry.is_symlink() and os.readlink(entry) == self._links[path]
            if not is_same:
                yield path


def _copied_in_advance(
    sizes: dict[str, int], wanted: Sequence[str], has_seccomp: bool
) -> list[str]:
    """A file is ``wanted`` if a program has got past its link, as SQLite does."""
    needed = [path for path in sizes if path.endswith(_SCRIPT_SUFFIXES) or path in wanted]
    if has_seccomp:
        small = (path for path in sizes if sizes[path] <= _SMALL_FILE_BYTES)
        return [*needed, *islice(small, _MAX_SMALL_FILES)]
    paths = sorted(sizes, key=sizes.__getitem__)
    totals = zip(paths, accumulate(map(sizes.__getitem__, paths)), strict=True)
    return [*needed, *(path for path, total in totals if total <= _MAX_COPIED_BYTES)]


def in_copy(text: str, view: FileView) -> str:
    """A command's word, or a variable's value, with each path into the project led to the copy."""
    if not view.copies:
        return text
    folders = "|".join(map(re.escape, view.copies))  # these may hold spaces
    paths = rf"(?<![\w.~/-])(?:(?:{folders})(?![\w.-])|/(?!/))[^\s:,;'\"]*"
    in_urls = rf"(?<=://)/?(?:{folders})(?![\w.-])[^\s:,;'\"]*"
    return re.sub(f"{paths}|{in_urls}", lambda match: view.in_copy_by_links(match[0]), text)


def _signature(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns
