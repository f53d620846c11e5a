"""The learner of DQN and Ape-X: its batches, its two Q-networks, and when each is updated."""

import copy
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from autotune.agent.meter import Meter
from autotune.trainers.device import staged
from autotune.trainers.optimiser import Optimiser, flatten
from autotune.trainers.ranks import Rank
from autotune.trainers.replay import Replay, Rows, Sample

# Batches from a replay buffer, drawn inline or by threads.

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


# A speed trial plays this many steps to seed its buffer, and repeats them to fill the rest.
SEED_STEPS = 1_000


class QLearner:
    """Schedules count env steps over all envs, so only ``update_every`` sets how often it learns.

    With ``double``, the Q-network chooses the next action (van Hasselt et al., 2016).
    """

    def __init__(
        self, q: nn.Module, s: SimpleNamespace, rank: Rank, batches: Batches, double: bool
    ) -> None:
        self._q, self._s, self._batches, self._double = q, s, batches, double
        self._target = copy.deepcopy(q).to(rank.device).requires_grad_(False)
        self._optimiser = Optimiser(q, self._loss, rank, s.learning_rate)
        self.weights, self._target_weights = self._optimiser.weights, flatten(self._target)
        self._target_weights.copy_(self.weights)
        if s.compile:
            self._optimiser.compile(*batches.blank()[:2])
        self.begin_at(s.learning_starts)

    def begin_at(self, steps: int) -> None:
        self.next_update = steps + self._s.update_every
        self._next_target_update = self.next_update + self._s.target_update_every

    def update(self, meter: Meter) -> tuple[Rows, torch.Tensor]:
        """The batch's rows, and their errors, which the next update may overwrite."""
        with meter.phase("replay"):
            obs, transitions, numbers = self._batches.next()
        with meter.phase("learn"):
            _, errors = self._optimiser.update(obs, transitions)
            while self._next_target_update <= self.next_update:
                self._target_weights.copy_(self.weights)
                self._next_target_update += self._s.target_update_every
        meter.update(len(numbers))
        self.next_update += self._s.update_every
        return numbers, errors

    def _loss(
        self, both: torch.Tensor, transitions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        obs, next_obs = both.chunk(2)
        action, reward, discount, weight, _ = transitions.split(1, 1)
        with torch.no_grad():
            next_values = self._target(next_obs)
            if self._double:
                next_value = next_values.gather(1, self._q(next_obs).argmax(1, keepdim=True))
            else:
                next_value = next_values.amax(1, keepdim=True)
            target = torch.addcmul(reward, discount, next_value)
        errors = self._q(obs).gather(1, action.long()) - target
        # The ranks' gradients are added up, so each divides by the whole batch.
        return (weight * errors.square()).sum() / self._s.batch_size, errors.detach()
