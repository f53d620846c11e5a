"""The files that runs create outside the project. Only a cache's new entries outlast their run."""

import contextlib
import os
import re
import stat
from collections.abc import Mapping
from pathlib import Path

from autotune.agent.files.rule import GuardLog, identity
from autotune.agent.files.view import is_within
from autotune.runner.local.cleanup import remove_tree
from autotune.runner.local.file_log import is_scripts_checkpoint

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
