"""Reads the logs of a run's files: what it used, and what it created outside the project."""

import contextlib
import json
import os
import re
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import source_from_cache
from pathlib import Path

from autotune.agent.files.view import GuardLog, identity, is_within
from autotune.agent.files.watch import CREATED, READ
from autotune.launch.loaded_files import (
    CODE_SUFFIXES,
    SETTINGS_SUFFIXES,
    digest_of,
    is_command,
    is_installed,
)
from autotune.records.measurements import FileUse, TrainerCode
from autotune.runner.local.reaper import remove_tree

_MAX_NAMES = 50
_MAX_DATA_FILES = 500  # whose digests one run adds
_CHECKPOINT = re.compile(
    r"ckpt|checkpoint|\.(pt|pth|zip|safetensors|keras|msgpack|cleanrl_model)$"
    r"|(model|weights|params|policy|agent|replay|buffer|state|latest|best|last)"
    r".*\.(pkl|pickle|npz|npy|h5|hdf5|tar|bin|dat)$",
    re.IGNORECASE,
)
_CODE_OR_SETTINGS = CODE_SUFFIXES + SETTINGS_SUFFIXES
# A script may read these and write them again, as with a table of results or a counter of runs.
_RECORDS = (".txt", ".csv", ".tsv", ".log", ".jsonl", ".md", ".lock", ".db", ".sqlite", ".sqlite3")
_SMALL_JSON_BYTES = 1024  # too small for a policy
# Libraries keep caches and settings here. They are neither the user's results nor the trainer's.
_LIBRARY_FOLDERS = (".cache", ".config", ".local", ".nv", ".triton", ".keras", "Library/Caches")


def is_scripts_checkpoint(path: str) -> bool:
    """For a file in a cache, where torch and Hugging Face also keep downloaded models."""
    return bool(_CHECKPOINT.search(os.path.basename(path))) and "/hub/" not in path


class FileLog:
    """Holds absolute paths of the originals, also for a run in a private copy."""

    def __init__(
        self, log: Path, code: TrainerCode, roots: Sequence[str], original: Callable[[str], str]
    ) -> None:
        self._code, self._roots, self._workdir = code, roots, os.path.realpath(code.workdir)
        self._home = [root for root in roots if is_within(self._workdir, [root])] or [self._workdir]
        self._libraries = [os.path.realpath(Path.home() / name) for name in _LIBRARY_FOLDERS]
        self._first: dict[str, str] = {}  # what was first done with each file
        self._written: set[str] = set()
        for line in log.read_bytes().splitlines():
            with contextlib.suppress(ValueError):  # its process was killed as it wrote
                kind, path = json.loads(line)
                self._add(kind, original(os.path.realpath(path)))

    def _add(self, kind: str, path: str) -> None:
        if "__pycache__" in path:
            if kind != READ:
                return
            path = os.path.realpath(source_from_cache(path))
        is_libraries = is_within(path, self._libraries) and not is_within(path, self._roots)
        is_libraries &= not (is_scripts_checkpoint(path) and "/.cache/" in path)
        if not (is_libraries or is_installed(path) or is_within(path, ("/dev", "/proc"))):
            self._first.setdefault(path, kind)
            if kind != READ:
                self._written.add(path)

    def use(
        self, scripts: Iterable[str], known: Mapping[str, str], isolated: Mapping[str, bool] | None
    ) -> FileUse:
        """``isolated`` has the files that isolation caught, each with whether it existed before.

        It is None if there was no isolation.
        """
        logged = {path: self._first[path] != CREATED for path in self._written}
        existed = logged if isolated is None else isolated
        new = {path for path in existed if not existed[path]}
        read = [path for path, kind in self._first.items() if kind == READ and path not in new]
        read, written = list(filter(os.path.isfile, read)), {*existed, *logged}
        checkpoints = {path for path in read if self._is_checkpoint(path, path in written)}
        loaded = [path for path in read if path not in written and path not in checkpoints]
        return FileUse(
            loaded=self._new_digests([*map(os.path.realpath, scripts), *loaded], known),
            checkpoints=self.names(checkpoints),
            created=self.names(new),
            changed=self.names(existed.keys() - new),
            isolated=isolated is not None,
        )

    def names(self, paths: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(set(map(self._name, paths)))[:_MAX_NAMES])

    def _name(self, path: str) -> str:
        name = os.path.relpath(path, self._workdir) if is_within(path, self._home) else path
        return os.fsencode(name).decode(errors="replace")

    def _is_checkpoint(self, path: str, is_written: bool) -> bool:
        """A file that a run reads and then writes holds saved state, unless it is a record."""
        if path.endswith(".json"):
            return is_written and os.path.getsize(path) > _SMALL_JSON_BYTES
        if path.endswith(_CODE_OR_SETTINGS + _RECORDS):
            return False
        # The folders above the project say nothing about a file, whatever they are called.
        return is_written or bool(_CHECKPOINT.search(os.path.relpath(path, self._workdir)))

    def _new_digests(self, paths: list[str], known: Mapping[str, str]) -> dict[str, str]:
        """Outside the project only modules count, such as those of an editable install."""
        relevant = [path for path in paths if path.endswith(".py") or is_within(path, self._roots)]
        code = [path for path in relevant if path.endswith(_CODE_OR_SETTINGS)]
        data = [path for path in relevant if not path.endswith((*_CODE_OR_SETTINGS, ".log"))]
        names = map(self._name, code + data[: max(_MAX_DATA_FILES - len(known), 0)])
        digests = {
            name: digest_of(os.path.join(self._workdir, name), is_command(self._code))
            for name in names
            if name not in known
        }
        return {name: digest for name, digest in digests.items() if digest}


# The files that runs create outside the project. Only a cache's new entries outlast their run.

# As in ~/.cache, ~/.nv/ComputeCache, ~/.triton/cache and __pycache__.
_CACHE = re.compile(r"(?i).*caches?[\d_]*")


def is_in_cache(path: str) -> bool:
    """A whole disk that is called /mnt/cache is none, and XDG_CACHE_HOME may name a disk too."""
    if is_scripts_checkpoint(path) and "__pycache__" not in path:
        return False
    variables = os.environ.keys() - {"XDG_CACHE_HOME"}
    named = (os.environ[name] for name in variables if "CACHE" in name)
    if is_within(path, map(os.path.realpath, filter(os.path.isabs, named))):
        return True
    folders = [*Path(path).parents, *([Path(path)] if os.path.isdir(path) else [])]
    caches = (folder for folder in folders if _CACHE.fullmatch(folder.name))
    return any(not (os.path.ismount(up) or Path.home().is_relative_to(up)) for up in caches)


def created_files(log: str) -> list[str]:
    """What runs have really created, but for caches' entries. A folder comes before its files."""
    entries, found = GuardLog(log).refresh(), []
    for path in entries.created:
        with contextlib.suppress(OSError):
            if entries.has_created(path, os.lstat(path)) and not is_in_cache(path):
                found.append(path)
    return found


def remove_created(log: str) -> None:
    """Removes the ``created_files``. Only what is left of the runs' own files stays in the log."""
    for path in reversed(created_files(log)):
        # A folder stays if it holds anything else, such as a file of the user's own training.
        with contextlib.suppress(OSError):
            (os.rmdir if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)
    entries = GuardLog(log).refresh()
    remove_tree(log)
    for path in entries.created:
        with contextlib.suppress(OSError):
            if entries.has_created(path, status := os.lstat(path)) and is_in_cache(path):
                is_folder = stat.S_ISDIR(status.st_mode)
                entries.add("created", path, None if is_folder else identity(status))


class PrivateCacheEntries:
    """Carries a cache's new entries from run to run, where the cache is in the private view."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.files: dict[str, Path] = {}  # by the path at which runs see each

    def take(self, written: Mapping[str, str]) -> None:
        """``written`` says where each new file is now, by the path at which a run wrote it."""
        for path in filter(is_in_cache, written):
            kept = self.files.setdefault(path, self._folder / str(len(self.files)))
            with contextlib.suppress(OSError):
                self._folder.mkdir(exist_ok=True)
                kept.unlink(missing_ok=True)
                kept.hardlink_to(written[path])
