"""A replay buffer that keeps each observation once, as it is or compressed."""

import math
import mmap
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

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


Rows = NDArray[np.int64]

# The columns of a transition. The discount applies to the value of where it led, and the weight
# to its loss. Floats hold the two whole numbers exactly, and make a batch one copy to the GPU.
ACTION, REWARD, DISCOUNT, WEIGHT, AHEAD = range(5)


class Sample(NamedTuple):
    obs: NDArray[Any]  # where each transition began, and then where each led
    transitions: NDArray[np.float32]
    numbers: Rows  # counted over all rows ever stored


class Replay:
    """A ring of observations, from which transitions are drawn uniformly.

    A row also holds the transition that begins there, which led to the row ``AHEAD`` of it. With
    0 there, none does. So a transition is overwritten before the observation that it led to.
    One thread adds while any number sample.
    """

    def __init__(self, task: Task, capacity: int, compression: str) -> None:
        self._task, self._capacity = task, capacity
        self._obs = observations_for(task, capacity, compression)
        self._transitions = np.zeros((capacity, AHEAD + 1), np.float32)
        self._ahead = self._transitions[:, AHEAD]
        self._stored = 0
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return min(self._stored, self._capacity)

    def add(self, obs: NDArray[Any], transitions: NDArray[np.float32], behind: int = 0) -> None:
        """The transitions begin at one row each, from ``behind`` rows before the first new one."""
        with self._lock:
            first = self._stored
            self._stored += len(obs)
            for rows, part in self._pieces(first, len(obs)):
                self._ahead[rows] = 0
                self._obs.put(rows, obs[part])
            for rows, part in self._pieces(first - behind, len(transitions)):
                self._transitions[rows] = transitions[part]

    def fill_by_repeating(self) -> None:
        """Write every row, so that memory and cache misses are those of a long run."""
        if self._stored < self._capacity:
            self._obs.repeat(self._stored)
            repeat_rows(self._transitions, self._stored)
            self._ahead[np.arange(self._capacity) + self._ahead.astype(int) >= self._capacity] = 0
            self._stored = self._capacity

    def sample(self, count: int, rng: np.random.Generator) -> Sample:
        while True:
            with self._lock:
                stored = self._stored
                rows, transitions = self._draw(count, rng)
            led_to = (rows + transitions[:, AHEAD].astype(np.int64)) % self._capacity
            obs = self._obs.take(np.concatenate([rows, led_to]))
            numbers = stored - 1 - (stored - 1 - rows) % self._capacity
            if self._stored == stored or self._is_kept(numbers).all():  # or it was overwritten
                return Sample(obs, transitions, numbers)

    def blank_sample(self, count: int) -> Sample:
        obs = np.zeros((2 * count, *self._task.obs_shape), self._task.obs_dtype)
        return Sample(obs, new_transitions(count), np.zeros(count, np.int64))

    def _draw(self, count: int, rng: np.random.Generator) -> tuple[Rows, NDArray[np.float32]]:
        rows = np.empty(0, np.int64)
        while len(rows) < count:
            drawn = (rng.random(2 * count) * len(self)).astype(np.int64)
            rows = np.concatenate([rows, drawn[self._ahead[drawn] > 0]])[:count]
        return rows, self._transitions.take(rows, axis=0)

    def _is_kept(self, numbers: Rows) -> NDArray[np.bool_]:
        return numbers >= self._stored - self._capacity

    def _pieces(self, first: int, count: int) -> Iterator[tuple[slice, slice]]:
        """Where in the ring these rows lie, and which of them lie there: two parts if it wraps."""
        start = first % self._capacity
        fits = min(count, self._capacity - start)
        yield slice(start, start + fits), slice(fits)
        if fits < count:
            yield slice(count - fits), slice(fits, count)


def new_transitions(*shape: int) -> NDArray[np.float32]:
    transitions = np.zeros((*shape, AHEAD + 1), np.float32)
    transitions[..., WEIGHT] = 1
    return transitions


# Prioritised replay (Schaul et al., 2016), in its proportional form.

# numpy's cost is per call, so the tree is wide: 10^6 leaves take 4 levels, and not 20.
_FAN_OUT = 32
_LEAST_ERROR = 1e-6  # so that every transition can still be drawn


class SumTree:
    """Draws leaves in proportion to their values. Sums are made anew, so no error builds up."""

    def __init__(self, size: int) -> None:
        self._levels: list[NDArray[np.float64]] = []  # from the leaves up, in groups of siblings
        while size > 1 or not self._levels:
            size = math.ceil(size / _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))
        self.leaves = self._levels[0].reshape(-1)

    def set(self, index: Rows, values: NDArray[Any] | float) -> None:
        self.leaves[index] = values
        for level, above in zip(self._levels, self._levels[1:], strict=False):
            index = np.unique(index // _FAN_OUT)
            above.reshape(-1)[index] = level[index].sum(1)

    def draw(self, count: int, rng: np.random.Generator) -> Rows:
        index = np.zeros(count, np.int64)
        for level in reversed(self._levels):
            sums = level[index].cumsum(1)
            point = rng.random((count, 1)) * sums[:, -1:]
            index = index * _FAN_OUT + (sums > point).argmax(1)
        return index


class PrioritisedReplay(Replay):
    """A transition is drawn in proportion to its error to the power ``alpha``.

    Its weight is that priority to the power of minus ``beta``, over the batch's largest weight.
    """

    def __init__(
        self, task: Task, capacity: int, compression: str, alpha: float, beta: float
    ) -> None:
        super().__init__(task, capacity, compression)
        self._tree, self._alpha, self._beta = SumTree(capacity), alpha, beta

    def add_with_errors(
        self, obs: NDArray[Any], transitions: NDArray[np.float32], errors: NDArray[Any]
    ) -> None:
        """The transitions, and their errors, are those of the first observations."""
        with self._lock:
            numbers = self._stored + np.arange(len(obs))
            self.add(obs, transitions)
            self.set_errors(numbers, np.concatenate([errors, np.zeros(len(obs) - len(errors))]))

    def set_errors(self, numbers: Rows, errors: NDArray[Any]) -> None:
        """Rows that were overwritten since they were drawn are passed over."""
        if not np.isfinite(errors).all():
            raise FloatingPointError("The action values are no longer finite: training diverged.")
        with self._lock:
            kept = self._is_kept(numbers)
            priorities = (abs(errors[kept]) + _LEAST_ERROR) ** self._alpha
            self._set(numbers[kept] % self._capacity, priorities)

    def fill_by_repeating(self) -> None:
        priorities = self._tree.leaves[: self._capacity]
        repeat_rows(priorities, len(self))
        super().fill_by_repeating()
        self._set(np.arange(self._capacity), priorities)

    def _set(self, rows: Rows, priorities: NDArray[Any]) -> None:
        self._tree.set(rows, priorities * (self._transitions[rows, AHEAD] > 0))

    def _draw(self, count: int, rng: np.random.Generator) -> tuple[Rows, NDArray[np.float32]]:
        rows = self._tree.draw(count, rng)
        transitions, priorities = self._transitions.take(rows, axis=0), self._tree.leaves[rows]
        transitions[:, WEIGHT] = (priorities.min() / priorities) ** self._beta
        return rows, transitions
