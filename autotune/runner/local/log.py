"""A run's log: its command and its output, without secrets.

Very long output keeps only its start and end. Nothing between them is searched for secrets, so a
chatty trainer costs no more than a quiet one.
"""

import contextlib
import math
import time
from pathlib import Path
from typing import BinaryIO

from autotune.launch.secrets import Mask
from autotune.records.text import plain_lines

HEAD_BYTES = TAIL_BYTES = 256 * 1024
# This much on either side of a part is searched with it. A private key of 8,192 bits fits in it.
_CONTEXT_BYTES = 8 * 1024
# The end of an unfinished line is held back, since it may be the start of a secret.
_HELD_BYTES = 256
_WRITE_EVERY_SEC = 0.2


class Log:
    """A log that cannot be written, as on a full disk, does not fail the measurement."""

    def __init__(self, path: Path, header: str, mask: Mask) -> None:
        self._file: BinaryIO | None = None
        self._mask, self._context_bytes = mask, _CONTEXT_BYTES + mask.longest_secret
        self._head, self._tail = bytearray(), b""  # as they were printed, each with its context
        self._total_bytes = self._written_bytes = 0
        self._written_at = -math.inf
        with contextlib.suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            self._file = path.open("ab", buffering=0)
        self._store(mask.hide_known(header).encode(errors="backslashreplace"))

    def write(self, output: bytes) -> None:
        """Call it now and then with no output too, so that the file catches up."""
        if output:
            self._head += output[: HEAD_BYTES + self._context_bytes - len(self._head)]
            self._total_bytes += len(output)
            self._tail = (self._tail + output)[-TAIL_BYTES - self._context_bytes :]
        is_behind = self._written_bytes < min(self._total_bytes, HEAD_BYTES)
        if is_behind and time.monotonic() >= self._written_at + _WRITE_EVERY_SEC:
            line_start = max(self._head.rfind(end, self._written_bytes) for end in b"\n\r") + 1
            held = _HELD_BYTES + self._mask.longest_secret
            self._write_head(max(line_start, len(self._head) - held))

    def last_lines(self) -> list[str]:
        return plain_lines(self._hidden_tail(TAIL_BYTES))

    def kept_lines(self) -> list[str]:
        head = self._mask.hide_part(bytes(self._head), 0, HEAD_BYTES)
        return plain_lines(head) + (self.last_lines() if self._total_bytes > HEAD_BYTES else [])

    def close(self) -> None:
        self._write_head(len(self._head))
        unwritten = self._total_bytes - HEAD_BYTES
        if unwritten > TAIL_BYTES:
            self._store(f"\n[{unwritten - TAIL_BYTES:,} bytes left out]\n".encode())
        if unwritten > 0:
            self._store(self._hidden_tail(min(unwritten, TAIL_BYTES)))
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()

    def _write_head(self, end: int) -> None:
        start, end = self._written_bytes, min(end, HEAD_BYTES)
        if end > start:
            first = max(start - self._context_bytes, 0)
            self._store(self._mask.hide_part(bytes(self._head[first:]), start - first, end - first))
            self._written_bytes, self._written_at = end, time.monotonic()

    def _hidden_tail(self, size: int) -> bytes:
        return self._mask.hide_part(self._tail, max(len(self._tail) - size, 0), len(self._tail))

    def _store(self, data: bytes) -> None:
        if self._file and data:
            with contextlib.suppress(OSError):
                self._file.write(data)
