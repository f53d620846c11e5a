"""A replay buffer for images, which keeps each one once, as bytes."""

import math
import mmap
import sys

import numpy as np
import torch
from numpy.typing import NDArray

from autotune.trainers.envs import ImageStep
from autotune.trainers.replay import Batch, repeat_rows

Bytes = NDArray[np.uint8]

# A row starts with four floats: action, reward, terminated, and whether it ends a transition.
_HEADER_BYTES = 16
# Python names the flag from 3.13 on. macOS reserves nothing in any case.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


class ImageBuffer:
    """A ring with one row per observation, which also says how the env got there.

    Every step adds a row for every env, so a transition is a row and the one ``num_envs`` before
    it. An episode's first observation ends no transition, and is never drawn as the later row.
    One thread adds while any number sample.
    """

    def __init__(self, capacity: int, obs_shape: tuple[int, ...], num_envs: int) -> None:
        self._obs_shape, self._num_envs = obs_shape, num_envs
        self._pixels = slice(_HEADER_BYTES, _HEADER_BYTES + math.prod(obs_shape))
        steps = math.ceil(capacity / num_envs) + 1
        row_bytes = 4 * math.ceil(self._pixels.stop / 4)  # keeps the headers aligned
        self._rows = _unreserved(steps * num_envs, row_bytes)
        self._added = 0
        self._adding_until = 0

    def add(self, new: ImageStep) -> None:
        if not self._added:
            self._write(new.obs, np.zeros((self._num_envs, 4)))
        header = np.column_stack([new.action, new.reward, new.terminated, new.real])
        self._write(new.next_obs, header)

    def fill_by_repeating(self) -> None:
        """Write every row, so that memory and cache misses are those of a long run."""
        if self._added < len(self._rows):
            repeat_rows(self._rows, self._added)
            # The copies count as the oldest rows, so the next step still follows the last one.
            self._added = self._adding_until = self._added + len(self._rows)

    def sample(self, count: int, rng: np.random.Generator) -> Bytes:
        """Pairs of rows, uniform over the transitions."""
        pairs, valid = self._draw(count, rng)
        while len(again := np.flatnonzero(~valid)):
            pairs[again], valid[again] = self._draw(len(again), rng)
        return pairs

    def unpack(self, rows: torch.Tensor) -> Batch:
        obs, next_obs = rows[..., self._pixels].unflatten(2, self._obs_shape).unbind(1)
        header = rows[:, 1, :_HEADER_BYTES].view(torch.float32)
        action, reward, terminated, _ = header.split(1, 1)
        return Batch(obs, next_obs, action.long(), reward, terminated)

    def _write(self, images: Bytes, header: NDArray[np.float64]) -> None:
        self._adding_until = self._added + self._num_envs
        start = self._added % len(self._rows)
        rows = self._rows[start : start + self._num_envs]
        rows[:, :_HEADER_BYTES].view(np.float32)[:] = header
        rows[:, self._pixels] = images.reshape(self._num_envs, -1)
        self._added = self._adding_until

    def _draw(self, count: int, rng: np.random.Generator) -> tuple[Bytes, NDArray[np.bool_]]:
        """Pairs, and which of them are transitions that were not overwritten meanwhile."""
        added, size = self._added, len(self._rows)
        first = rng.integers(max(added - size, 0), added - self._num_envs, size=count)
        pairs = self._rows.take(np.column_stack([first, first + self._num_envs]) % size, axis=0)
        real = pairs[:, 1, :_HEADER_BYTES].view(np.float32)[:, -1] != 0
        return pairs, real & (first >= self._adding_until - size)


def _unreserved(rows: int, row_bytes: int) -> Bytes:
    """Takes RAM as it is written. Linux would refuse an ``np.empty`` larger than the machine's."""
    memory = mmap.mmap(-1, rows * row_bytes, mmap.MAP_PRIVATE | _NO_RESERVE)
    return np.frombuffer(memory, np.uint8).reshape(rows, row_bytes)
