"""Writes files so that a crash or a full disk leaves none half written."""

import contextlib
import errno
import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from autotune.errors import AutotuneError
from autotune.records.invocation import Expanded, Invocation, as_written, has_secret


def write_atomically(path: Path, text: str, encoding: str = "utf-8") -> None:
    """A reader, or a crash, finds the old file or the new one, whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        with writing(path):
            with open(draft, "w", encoding=encoding, errors="replace", newline="") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_files(invocation: Invocation) -> None:
    """Makes the run's own folder, if it uses one. Its files get markers in place of secrets."""
    if invocation.folder is not None:
        with writing(Path(invocation.folder)):
            os.makedirs(invocation.folder, exist_ok=True)
        for name, text in invocation.files.items():
            if isinstance(text, Expanded) and text.unknown and not text.has_secret:
                continue  # an earlier copy, made where the variables were set, still works
            shared = as_written(text) if has_secret(text) else text
            write_atomically(Path(invocation.folder, name), shared, invocation.encoding)


def unused_path(stem: Path) -> Path:
    """The first of stem-1, stem-2 and so on that does not exist."""
    numbered = (Path(f"{stem}-{number}") for number in count(1))
    return next(path for path in numbered if not os.path.exists(path))


def sync_folder(folder: Path) -> None:
    """A new file's name is durable only once its folder is synced. Not every system can do that."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise AutotuneError(
            f"{path} cannot be written: {error.strerror}. The measurements stored so far are "
            f"kept. {'Free some space' if full else 'Fix that'}, then run the command again."
        ) from error
