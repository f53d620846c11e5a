"""Sends the trainer's folders to a node, and collects the files that a trial leaves there.

Ray's ``runtime_env`` cannot do this. It uploads local folders only in ``ray.init``, which the
caller's program may already have called, and it keeps neither links nor paths between folders.
"""

import contextlib
import os
import pickletools
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from autotune.errors import SpaceError
from autotune.launch.loaded_files import is_installed
from autotune.records.measurements import TrainerCode
from autotune.runner.local.reaper import import_path
from autotune.runner.ray.selection import IGNORE_FILE, LeftOut, holds_any, select

MAX_SENT_BYTES = 500 * 2**20
MAX_RETURNED_BYTES = 64 * 2**20


@dataclass(frozen=True)
class UnpackedBundle:
    root: Path
    paths: frozenset[str]  # on the driver

    def moved(self, word: str) -> str:
        """Turns an absolute path to a file that was sent, or a flag=path, into one to its copy."""
        flag, equals, path = ("", "", word) if word.startswith("/") else word.rpartition("=")
        return f"{flag}{equals}{self.root}{path}" if os.path.normpath(path) in self.paths else word


@dataclass(frozen=True)
class Bundle:
    """Files by their paths on the driver. A node keeps that layout below a folder of its own."""

    files: dict[str, tuple[bytes, int]]  # content and mode
    links: dict[str, str]
    folders: list[str]
    import_path: list[str]
    left_out: LeftOut

    def unpack(self, root: Path) -> UnpackedBundle:
        copy = UnpackedBundle(root, frozenset([*self.files, *self.links, *self.folders]))
        for folder in self.folders:
            Path(f"{root}{folder}").mkdir(parents=True, exist_ok=True)
        for path, (content, mode) in self.files.items():
            Path(f"{root}{path}").write_bytes(content)
            os.chmod(f"{root}{path}", mode)
        for path, target in self.links.items():
            os.symlink(copy.moved(target), f"{root}{path}")
        return copy


def pack(trainer: TrainerCode) -> Bundle:
    """Raises SpaceError if it is too large, or a file cannot be read."""
    roots, files, links, folders = _roots(trainer), [], {}, []
    paths, left_out = select(roots, trainer)
    for path in paths:
        if path.is_symlink():
            links[str(path)] = os.path.realpath(path)
        elif path.is_dir():
            folders.append(str(path))
        elif path.is_file():
            files.append(path)
    # A script that is a link, or lies in a folder that is left out, must still arrive.
    sources = [
        Path(os.path.abspath(file)) for file in trainer.source_files if not is_installed(file)
    ]
    sources = [file for file in sources if not any(str(up) in links for up in file.parents)]
    files = list(dict.fromkeys([*files, *sources]))
    links = {path: target for path, target in links.items() if Path(path) not in sources}
    folders += [str(folder) for folder in (*roots, *(file.parent for file in sources))]
    try:
        _refuse_too_much(trainer.workdir, files)
        contents = {str(path): (path.read_bytes(), path.stat().st_mode & 0o777) for path in files}
    except OSError as error:
        raise SpaceError(
            f"{error.filename} cannot be sent to the nodes: {error.strerror}. To leave it out, "
            f"name it in {IGNORE_FILE}."
        ) from None
    importable = [entry for entry in import_path() if entry in folders]
    return Bundle(contents, links, folders, importable, left_out)


def gather(folder: Path) -> tuple[dict[str, bytes], int]:
    """A trial's files by relative path, the smallest first, and the count of those left behind."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if path.is_file() and not path.is_symlink():
                    sizes[path] = path.stat().st_size
    files, total = {}, 0
    for path in sorted(sizes, key=sizes.__getitem__):
        if (total := total + sizes[path]) <= MAX_RETURNED_BYTES:
            with contextlib.suppress(OSError):
                files[str(path.relative_to(folder))] = path.read_bytes()
    return files, len(sizes) - len(files)


def _roots(trainer: TrainerCode) -> list[Path]:
    """The working folder, and those from which the trainer's own code imports."""
    files = [*trainer.source_files, *(_files_behind(trainer.pickled) if trainer.pickled else ())]
    homes = [Path(os.path.abspath(file)).parent for file in files if not is_installed(file)]
    if trainer.module or trainer.pickled:  # it is imported from the folder above its package
        homes = [_above_packages(home) for home in homes]
    roots = {Path(trainer.workdir), *homes}
    return sorted(root for root in roots if not roots & set(root.parents))


def _files_behind(pickled: bytes) -> list[str]:
    """The caller's script, and the modules that a pickle refers to by their names."""
    words = {word for _, word, _ in pickletools.genops(pickled) if isinstance(word, str)}
    names = [name for name in ("__main__", *words) if name.partition(".")[0] != "autotune"]
    return [file for name in names if (file := getattr(sys.modules.get(name), "__file__", None))]


def _above_packages(folder: Path) -> Path:
    return next(up for up in (folder, *folder.parents) if not holds_any(up, "__init__.py"))


def _refuse_too_much(workdir: str, files: list[Path]) -> None:
    sizes: Counter[str] = Counter()
    for path in files:
        inside = path.is_relative_to(workdir)
        name = path.relative_to(workdir).parts[0] if inside else str(path.parent)
        sizes[name] += path.stat().st_size
    if sizes.total() > MAX_SENT_BYTES:
        named = (f"{name} ({size / 2**20:,.0f} MiB)" for name, size in sizes.most_common(3))
        largest = ", ".join(named)
        raise SpaceError(
            f"{workdir} holds {sizes.total() / 2**20:,.0f} MiB, and at most "
            f"{MAX_SENT_BYTES // 2**20} MiB are sent to the nodes. The largest: {largest}. Name "
            f"what the trainer does not need in {IGNORE_FILE} there, as in a .gitignore."
        )
