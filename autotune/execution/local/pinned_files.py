"""Keeps the files that a trainer reads the same for all its runs, while the user's may change.

The user's own training may go on in the same folder, and rewrite a file such as its best score.
"""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from autotune.records import TrainerCode
from autotune.targets.loaded_files import (
    CODE_SUFFIXES,
    WHOLE_FILE_BYTES,
    changed_files,
    digest_of,
    is_command,
)


class PinnedFiles:
    """Files are named as in ``FileUse``. Code is never pinned, since an edit to it is meant."""

    def __init__(self, code: TrainerCode, folder: Path) -> None:
        self._workdir, self._is_command, self._folder = code.workdir, is_command(code), folder
        self._digests: dict[str, str] = {}
        self._copies: dict[str, Path] = {}

    def add(self, digests: Mapping[str, str]) -> None:
        """Copies each small file that is still as the first run read it."""
        for name in digests.keys() - self._digests.keys():
            path = self.path(name)
            copy = self._folder / f"{len(self._copies)}{Path(name).suffix}"
            with contextlib.suppress(OSError):
                if not name.endswith(CODE_SUFFIXES) and os.path.getsize(path) <= WHOLE_FILE_BYTES:
                    self._folder.mkdir(exist_ok=True)
                    shutil.copy2(path, copy)
                    if digest_of(str(copy), self._is_command) == digests[name]:
                        self._digests[name], self._copies[name] = digests[name], copy

    def changed(self) -> dict[str, Path]:
        """The copies of the files that now differ from them."""
        names = changed_files(self._digests, self._workdir, self._is_command)
        return {name: self._copies[name] for name in names}

    def path(self, name: str) -> str:
        return os.path.realpath(os.path.join(self._workdir, name))
