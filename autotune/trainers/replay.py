"""A replay buffer, and batches drawn from it inline or by threads."""

import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from autotune.trainers.envs import Floats, Transitions

_PREFETCH_PER_THREAD = 2


class Batch(NamedTuple):
    obs: torch.Tensor
    next_obs: torch.Tensor
    action: torch.Tensor
    reward: torch.Tensor
    terminated: torch.Tensor


class Buffer(Protocol):
    """``sample`` gives one array, which ``unpack`` splits once it is on the device."""

    def add(self, new: Any) -> None: ...
    def fill_by_repeating(self) -> None: ...
    def sample(self, count: int, rng: np.random.Generator) -> NDArray[Any]: ...
    def unpack(self, rows: torch.Tensor) -> Batch: ...


def repeat_rows(rows: NDArray[Any], filled: int) -> None:
    """Copy the first ``filled`` rows over all the rest."""
    while filled < len(rows):
        count = min(filled, len(rows) - filled)
        rows[filled : filled + count] = rows[:count]
        filled += count


class ReplayBuffer:
    """A ring with one row per transition, so that a batch is one gather and one copy to the card.

    One thread adds while any number sample.
    """

    def __init__(self, capacity: int, obs_size: int) -> None:
        self._rows = np.empty((capacity, 2 * obs_size + 3), np.float32)
        self._obs_size = obs_size
        self._added = 0
        self._adding_until = 0

    def __len__(self) -> int:
        return min(self._added, len(self._rows))

    def add(self, new: Transitions) -> None:
        count, size, capacity = len(new), self._obs_size, len(self._rows)
        self._adding_until = self._added + count
        start = self._added % capacity
        where = (
            slice(start, start + count)
            if start + count <= capacity
            else np.arange(start, start + count) % capacity
        )
        self._rows[where, :size] = new.obs
        self._rows[where, size:-3] = new.next_obs
        self._rows[where, -3] = new.action
        self._rows[where, -2] = new.reward
        self._rows[where, -1] = new.terminated
        self._added = self._adding_until

    def fill_by_repeating(self) -> None:
        """Write every row, so that memory and cache misses are those of a long run."""
        repeat_rows(self._rows, len(self))
        self._added = self._adding_until = max(self._added, len(self._rows))

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Rows drawn uniformly. One that was being overwritten meanwhile is drawn again."""
        added = self._added
        index = rng.integers(len(self), size=count)
        rows = self._rows.take(index, axis=0)
        if overwritten := self._adding_until - added:
            torn = (index - added) % len(self._rows) < overwritten
            if torn.any():
                rows[torn] = self.sample(int(torn.sum()), rng)
        return rows

    def unpack(self, rows: torch.Tensor) -> Batch:
        size = self._obs_size
        obs, next_obs, action, reward, terminated = rows.split_with_sizes([size, size, 1, 1, 1], 1)
        return Batch(obs, next_obs, action.long(), reward, terminated)


class Batches:
    """With ``threads`` of 0, ``next`` samples on the spot. Otherwise threads work ahead of it."""

    def __init__(
        self, buffer: Buffer, size: int, device: torch.device, threads: int, seed: int
    ) -> None:
        self._buffer, self._size, self._device = buffer, size, device
        self._pin = bool(threads) and device.type == "cuda"
        self._seeds = np.random.SeedSequence(seed)
        self._seeds_lock = threading.Lock()
        self._local = threading.local()
        self._pool = ThreadPoolExecutor(threads, "replay") if threads else None
        self._depth = threads * _PREFETCH_PER_THREAD
        self._ahead: deque[Future[torch.Tensor]] = deque()

    def next(self) -> Batch:
        if self._pool is None:
            rows = self._assemble()
        else:
            while len(self._ahead) <= self._depth:
                self._ahead.append(self._pool.submit(self._assemble))
            rows = self._ahead.popleft().result()
        return self._buffer.unpack(rows.to(self._device, non_blocking=self._pin))

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def _assemble(self) -> torch.Tensor:
        if not hasattr(self._local, "rng"):
            with self._seeds_lock:
                self._local.rng = np.random.default_rng(self._seeds.spawn(1)[0])
            if self._pin:
                torch.cuda.set_device(self._device)  # or pinning would start CUDA on card 0
        rows = torch.from_numpy(self._buffer.sample(self._size, self._local.rng))
        return rows.pin_memory() if self._pin else rows
