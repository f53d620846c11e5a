"""The edits of a script that a run has tried. Only these are ever shown."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from autotune.store.disk import write_atomically

EDITS_FILE = "edits.json"


@dataclass(frozen=True)
class LineChange:
    file: str
    line: int
    advice: str  # what to do there
    code: str  # the new lines

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.advice}" + "".join(f"\n    {c}" for c in self.code.split("\n"))


@dataclass(frozen=True)
class TriedEdits:
    config: dict[str, Any]
    digests: dict[str, str]  # of the bytes of the files that the overrides act in, at that time
    changes: tuple[LineChange, ...] = ()
    why_none: str = ""  # if there are no changes that work
    seconds: float = 0.0  # that the runs took, which come after the search's budget

    def holds_for(self, config: Mapping[str, Any], workdir: Path) -> bool:
        """Even a new comment moves the lines."""
        return self.config == config and self.digests == byte_digests(self.digests, workdir)


_STORED = TypeAdapter(TriedEdits)


def byte_digests(files: Iterable[str], workdir: Path) -> dict[str, str]:
    paths = {name: workdir / name for name in files if (workdir / name).is_file()}
    return {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in paths.items()}


def write_tried_edits(run_folder: Path, tried: TriedEdits) -> None:
    write_atomically(run_folder / EDITS_FILE, json.dumps(_STORED.dump_python(tried), indent=1))


def read_tried_edits(
    run_folder: Path, config: Mapping[str, Any], workdir: Path
) -> TriedEdits | None:
    """None unless they were tried for this config, on the files as they are now."""
    tried = _read(run_folder)
    return tried if tried and tried.holds_for(config, workdir) else None


def edit_check_sec(run_folder: Path) -> float:
    return tried.seconds if (tried := _read(run_folder)) else 0.0


def _read(run_folder: Path) -> TriedEdits | None:
    try:
        return _STORED.validate_json((run_folder / EDITS_FILE).read_bytes())
    except (OSError, ValueError):
        return None
