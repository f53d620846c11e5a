"""A named pipe that the tuner holds open. Any descendant of a trainer can open it by its path."""

import contextlib
import fcntl
import os
from pathlib import Path

_CHUNK_BYTES = 2**16
# A writer that never pauses must not keep the supervisor from its other duties.
_MAX_CHUNKS = 16
# A trainer waits whenever the pipe is full. This is the most that Linux grants by default.
_PIPE_BYTES = 2**20


class Fifo:
    def __init__(self, path: Path) -> None:
        os.mkfifo(path, 0o600)
        self.path = path
        self._reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        # With a writer always present, the pipe does not poll as ended between writers.
        self._writer = os.open(path, os.O_WRONLY)
        with contextlib.suppress(AttributeError, OSError):  # not on macOS, nor beyond a quota
            fcntl.fcntl(self._reader, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._partial_line = b""

    def fileno(self) -> int:
        return self._reader

    def read(self) -> bytes:
        """Returns what has arrived, without waiting."""
        chunks = []
        for _ in range(_MAX_CHUNKS):
            try:
                chunks.append(os.read(self._reader, _CHUNK_BYTES))
            except BlockingIOError:
                break
        return b"".join(chunks)

    def read_lines(self) -> list[bytes]:
        *lines, self._partial_line = (self._partial_line + self.read()).split(b"\n")
        return lines

    def write_line(self, line: str) -> None:
        """For a pipe that another process reads."""
        os.write(self._writer, os.fsencode(line) + b"\n")

    def close(self) -> None:
        os.close(self._reader)
        os.close(self._writer)
