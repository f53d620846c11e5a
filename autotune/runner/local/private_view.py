"""Gives runs a private view of the project, and of each other place that they write in.

A run's writes go to an overlay or to a private copy, and ``guard`` stops those that would get past.
"""

import contextlib
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path

import psutil

from autotune.agent.files.view import SECCOMP, SHARED_MEMORY, FileView, is_within
from autotune.records.measurements import GIB, TrainerCode
from autotune.runner.local.guard import Guard, try_view
from autotune.runner.local.project import Project, home_folders, survey
from autotune.runner.local.reaper import remove_tree

# Isolation by an overlay, which a run mounts over the project in a namespace of its own.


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


# Isolation by a copy of the project, which is made once and is reset after each run.
# The copy of /home/me/project is <folder>/home/me/project. The folders above it hold links to all
# their real contents, so that a relative path may leave the project as it always could.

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


class Isolation:
    """Chooses the way. It starts with the project, and takes in folders as runs write there."""

    def __init__(
        self,
        code: TrainerCode,
        run_folder: str,
        scratch: str,
        guard: Guard,
        notify: Callable[[str], None],
    ) -> None:
        self._code, self._run_folder, self._scratch = code, run_folder, scratch
        self._has_seccomp, self._notify = guard.kind == SECCOMP, notify
        self._copies_folder = os.path.join(scratch, "p")
        self._copies: dict[int, PrivateCopy] = {}
        self._overlay: Overlay | None = None
        self._has_told = False
        self._needed: list[str] = []  # paths whose change was refused
        self._optional: list[str] = []  # paths at which a run created a file
        self._given_up: list[str] = []  # places in which runs must create real files
        self._choose_again()

    @property
    def roots(self) -> list[str]:
        return self._project.roots

    def for_copy(self, index: int) -> Overlay | PrivateCopy:
        """Copies of the trainer that run side by side must not see each other's writes."""
        if self._overlay:
            return self._overlay
        if index not in self._copies:
            os.makedirs(self._copies_folder, exist_ok=True)
            folder = os.path.join(self._copies_folder, str(index))
            self._copies[index] = PrivateCopy(
                self._project, folder, self._code.workdir, self._has_seccomp
            )
        return self._copies[index]

    @property
    def closed(self) -> list[str]:
        """Folders that were copied only as a precaution. A real new file there ends that."""
        needed = [*home_folders(self._code), *self._needed]
        unneeded = (root for root in self.roots if not any(is_within(p, [root]) for p in needed))
        return [] if self._overlay or not self._has_seccomp else list(unneeded)

    def uncovered(self, paths: Iterable[str]) -> list[str]:
        """Those that ``cover`` has not been tried on, and that it could help with."""
        # Shared memory is there to be seen by other programs.
        return [p for p in paths if p not in self._needed and os.path.dirname(p) != SHARED_MEMORY]

    def cover(self, refused: Iterable[str]) -> None:
        """Changes the view so that the guard need not refuse these paths again."""
        if not (paths := self.uncovered(refused)):
            return
        # A program other than Python has gone past the copy. It can only create real files.
        new = [path for path in paths if not os.path.lexists(path)]
        given_up = [root for root in self.closed if any(is_within(path, [root]) for path in new)]
        self._given_up += given_up
        self._optional = [path for path in self._optional if not is_within(path, given_up)]
        self._needed += [p for p in paths if not (p in new and is_within(p, given_up))]
        self._choose_again()

    def cover_if_possible(self, created: Iterable[str]) -> None:
        """Keeps later runs from really creating these, while the user's own training might too."""
        left_out = [SHARED_MEMORY, *self._given_up, *self.roots]
        if new := [path for path in created if not is_within(path, left_out)]:
            project = self._survey([*self._optional, *new])
            no_overlay = self._why_no_overlay(project)
            if self._overlay and no_overlay:
                self._given_up += new
            else:
                self._optional += new
                self._use(project, no_overlay)

    def _survey(self, optional: list[str]) -> Project:
        return survey(self._code, [*self._needed, *optional], self._run_folder, self._scratch)

    def _why_no_overlay(self, project: Project) -> str | None:
        return why_no_overlay(project, home_folders(self._code)) or self._try(project)

    def _choose_again(self) -> None:
        project = self._survey(self._optional)
        self._use(project, self._why_no_overlay(project))

    def _use(self, project: Project, no_overlay: str | None) -> None:
        remove_tree(self._copies_folder)
        self._project, self._copies = project, {}
        self._overlay = None if no_overlay else Overlay(project)
        if no_overlay and not self._has_told:
            self._has_told = True
            self._notify(
                f"Trials run in a private copy of {project.roots[0]}, since no overlay can be used "
                f"({no_overlay})."
            )

    def _try(self, project: Project) -> str | None:
        """Why an overlay fails, or None."""
        if sys.platform != "linux":
            return "that needs Linux"
        folder = tempfile.mkdtemp(dir=self._scratch)
        try:
            view = FileView(self._code.workdir)
            return try_view(Overlay(project).prepare(view, Path(folder), self._scratch), folder)
        except OSError as error:
            return error.strerror or str(error)
        finally:
            remove_tree(folder)
