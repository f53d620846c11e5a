"""Reads the files that the profiler of each process writes, as they grow."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from autotune.agent.profiler import FILE_PREFIX


class RawFrame(NamedTuple):
    file: str
    line: int
    function: str
    module: str
    is_own: bool
    mark: str
    call_end: tuple[int, int] | None  # the line and column at which the running call ends


class RawStack(NamedTuple):
    beneath: str
    frames: tuple[RawFrame, ...]  # from the outside in
    evaluates: bool  # as a meter was told


@dataclass
class ProcessProfile:
    frames: list[RawFrame] = field(default_factory=list)
    stacks: list[RawStack] = field(default_factory=list)
    # The time, the thread, the ticks that it stands for, and the index of the stack.
    samples: list[tuple[float, int, int, int]] = field(default_factory=list)
    latest: dict[str, Any] = field(default_factory=dict)  # of everything else that was written
    read_bytes: int = 0

    @property
    def is_working(self) -> bool:
        return bool(self.latest.get("stepping") or self.latest.get("updating"))

    @property
    def examination(self) -> dict[str, Any]:
        return self.latest.get("examination", {})  # type: ignore[no-any-return]

    def add(self, record: dict[str, Any]) -> None:
        for *facts, end in record.pop("frames"):
            self.frames.append(RawFrame._make([*facts, end and tuple(end)]))
        for beneath, evaluates, *numbers in record.pop("stacks"):
            self.stacks.append(RawStack(beneath, tuple(self.frames[n] for n in numbers), evaluates))
        self.samples += map(tuple, record.pop("samples"))
        self.latest |= record


class ProcessFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._processes: dict[Path, ProcessProfile] = {}

    def read(self) -> list[ProcessProfile]:
        for path in self._folder.glob(f"{FILE_PREFIX}*"):
            process = self._processes.setdefault(path, ProcessProfile())
            with path.open("rb") as file:
                file.seek(process.read_bytes)
                for line in file:
                    try:
                        record = json.loads(line)
                    except ValueError:  # it is being written, or the disk is full
                        break
                    process.add(record)
                    process.read_bytes += len(line)
        return list(self._processes.values())
