"""Batches from a replay buffer, drawn inline or by threads."""

import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from autotune.trainers.device import staged
from autotune.trainers.replay import Replay, Rows, Sample

_PREFETCH_PER_THREAD = 2


class Batch(NamedTuple):
    """A ``Sample`` whose first two parts are tensors."""

    obs: torch.Tensor
    transitions: torch.Tensor
    numbers: Rows


class Batches:
    """With ``threads`` of 0, ``next`` samples on the spot.

    Otherwise threads work ahead of it: they sample, unpack, and on CUDA pin.
    """

    def __init__(
        self, replay: Replay, size: int, device: torch.device, threads: int, seed: int
    ) -> None:
        self._replay, self._size, self._device = replay, size, device
        self._seeds = np.random.SeedSequence(seed)
        self._seeds_lock = threading.Lock()
        self._local = threading.local()
        self._pool = ThreadPoolExecutor(threads, "replay") if threads else None
        self._depth = threads * _PREFETCH_PER_THREAD
        self._ahead: deque[Future[Batch]] = deque()

    def next(self) -> Batch:
        if self._pool is None:
            return self._on_device(self._assemble())
        while len(self._ahead) <= self._depth:
            self._ahead.append(self._pool.submit(self._assemble))
        return self._on_device(self._ahead.popleft().result())

    def blank(self) -> Batch:
        return self._on_device(self._staged(self._replay.blank_sample(self._size)))

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def _assemble(self) -> Batch:
        if not hasattr(self._local, "rng"):
            with self._seeds_lock:
                self._local.rng = np.random.default_rng(self._seeds.spawn(1)[0])
            if self._device.type == "cuda":
                torch.cuda.set_device(self._device)  # or pinning would start CUDA on GPU 0
        return self._staged(self._replay.sample(self._size, self._local.rng))

    def _staged(self, sample: Sample) -> Batch:
        obs, transitions, numbers = sample
        return Batch(staged(obs, self._device), staged(transitions, self._device), numbers)

    def _on_device(self, batch: Batch) -> Batch:
        obs, transitions = (part.to(self._device, non_blocking=True) for part in batch[:2])
        return Batch(obs, transitions, batch.numbers)
