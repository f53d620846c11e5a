"""Where a replay buffer keeps its observations: as the env gave them, or compressed one by one."""

import math
import mmap
import sys
from typing import Any, Protocol

import cramjam
import numpy as np
from numpy.typing import NDArray

from autotune.trainers.task import Task

# Python names the flag from 3.13 on. macOS reserves nothing in any case.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)

_LIBRARY: Any = cramjam  # its stubs lack the submodules
# How to compress, and how to unpack into an array. Both let other threads run meanwhile.
_CODECS = {
    "snappy": (_LIBRARY.snappy.compress_raw, _LIBRARY.snappy.decompress_raw_into),
    "lz4": (_LIBRARY.lz4.compress_block, _LIBRARY.lz4.decompress_block_into),
}


class Observations(Protocol):
    def put(self, rows: slice, obs: NDArray[Any]) -> None: ...

    def take(self, rows: NDArray[np.int64]) -> NDArray[Any]: ...

    def repeat(self, filled: int) -> None:
        """Copy the first ``filled`` rows over all the rest."""


def observations_for(task: Task, capacity: int, compression: str) -> Observations:
    if compression == "none":
        return Plain(task, capacity)
    return Compressed(task, capacity, compression)


def repeat_rows(rows: NDArray[Any], filled: int) -> None:
    while filled < len(rows):
        count = min(filled, len(rows) - filled)
        rows[filled : filled + count] = rows[:count]
        filled += count


class Plain:
    """Takes RAM as it is written. Linux would refuse an ``np.empty`` larger than the machine's."""

    def __init__(self, task: Task, capacity: int) -> None:
        size = capacity * math.prod(task.obs_shape) * np.dtype(task.obs_dtype).itemsize
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE)
        self._rows = np.frombuffer(memory, task.obs_dtype).reshape(capacity, *task.obs_shape)

    def put(self, rows: slice, obs: NDArray[Any]) -> None:
        self._rows[rows] = obs

    def take(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        return self._rows.take(rows, axis=0)

    def repeat(self, filled: int) -> None:
        repeat_rows(self._rows, filled)


class Compressed:
    def __init__(self, task: Task, capacity: int, codec: str) -> None:
        self._task = task
        self._compress, self._unpack_into = _CODECS[codec]
        self._rows = [b""] * capacity

    def put(self, rows: slice, obs: NDArray[Any]) -> None:
        each = np.ascontiguousarray(obs).reshape(len(obs), -1).view(np.uint8)
        self._rows[rows] = [bytes(self._compress(one)) for one in each]

    def take(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        obs = np.empty((*rows.shape, *self._task.obs_shape), self._task.obs_dtype)
        each = obs.reshape(rows.size, -1).view(np.uint8)
        for row, one in zip(rows.ravel().tolist(), each, strict=True):
            self._unpack_into(self._rows[row], one)
        return obs

    def repeat(self, filled: int) -> None:
        for row in range(filled, len(self._rows)):
            self._rows[row] = bytes(memoryview(self._rows[row % filled]))  # a copy, with its RAM
