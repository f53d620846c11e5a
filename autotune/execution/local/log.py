"""A run's log: its command and its output. Very long output keeps only its start and end."""

import contextlib
from pathlib import Path
from typing import BinaryIO

from autotune.text import plain_lines

HEAD_BYTES = TAIL_BYTES = 256 * 1024


class Log:
    """A log that cannot be written, as on a full disk, does not fail the measurement."""

    def __init__(self, path: Path, header: str) -> None:
        self._file: BinaryIO | None = None
        self._head = self._tail = b""
        self._total_bytes = 0
        with contextlib.suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            self._file = path.open("ab", buffering=0)
        self._store(header.encode(errors="backslashreplace"))

    def write(self, output: bytes) -> None:
        if output:
            for_head = output[: max(HEAD_BYTES - self._total_bytes, 0)]
            self._store(for_head)
            self._head += for_head
            self._total_bytes += len(output)
            self._tail = (self._tail + output)[-TAIL_BYTES:]

    def last_lines(self) -> list[str]:
        return plain_lines(self._tail)

    def kept_lines(self) -> list[str]:
        return plain_lines(self._head) + (self.last_lines() if self._head != self._tail else [])

    def close(self) -> None:
        unwritten = self._total_bytes - HEAD_BYTES
        if unwritten > TAIL_BYTES:
            self._store(f"\n[{unwritten - TAIL_BYTES:,} bytes left out]\n".encode())
        if unwritten > 0:
            self._store(self._tail[-unwritten:])
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()

    def _store(self, data: bytes) -> None:
        if self._file and data:
            with contextlib.suppress(OSError):
                self._file.write(data)
