"""Deep Q-learning (Mnih et al., 2015), for discrete actions and vector or image observations.

``batch_size``, ``num_envs`` and ``buffer_size`` are totals over all ranks, and every schedule
counts env steps over all envs, so that no knob but ``update_every`` changes how often it learns.
"""

import copy
from collections.abc import Mapping
from contextlib import closing
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from autotune.attach.meter import Meter
from autotune.trainers.envs import Envs
from autotune.trainers.image_replay import ImageBuffer
from autotune.trainers.knobs import DQN
from autotune.trainers.networks import image_network, vector_network
from autotune.trainers.ranks import Rank, devices_for, run_ranks
from autotune.trainers.replay import Batch, Batches, Buffer, ReplayBuffer

__all__ = ["train"]

# A speed trial plays this many steps to seed its buffer, and repeats them to fill the rest.
_SEED_STEPS = 1_000


def train(config: Mapping[str, Any], meter: Meter) -> nn.Module:
    """Train until ``meter.running`` is false, and return the Q-network."""
    settings = DQN.complete(config)
    if "num_threads" in settings:
        torch.set_num_threads(settings["num_threads"])
    devices = devices_for(settings.get("num_gpus"))
    for total in ("num_envs", "batch_size"):
        if settings[total] < len(devices):
            raise ValueError(f"{total} is {settings[total]}: too few for {len(devices)} GPUs")
    return run_ranks(train_rank, devices, settings, meter)[0]


def train_rank(rank: Rank, settings: dict[str, Any], meter: Meter) -> nn.Module:
    s = SimpleNamespace(**settings)
    # Gymnasium gives an env's copies consecutive seeds, so runs and ranks are kept far apart.
    seeds = np.random.SeedSequence([meter.seed, rank.index]).generate_state(3).tolist()
    rng = np.random.default_rng(seeds[0])
    batch_size = rank.share(s.batch_size)

    # The envs come first: async ones fork, which is unsafe once there are threads.
    envs = Envs(s.env, rank.share(s.num_envs), s.vectorization, seeds[1], torch.get_num_threads())
    buffer = buffer_for(envs, max(rank.share(s.buffer_size), 2 * envs.count))
    batches = Batches(buffer, batch_size, rank.device, s.replay_threads, seeds[2])
    with closing(envs), closing(batches):
        torch.manual_seed(meter.seed)
        learner = Learner(network_for(envs, s), s, rank)

        steps = 0
        if meter.speed_trial:
            for _ in range(_SEED_STEPS // envs.count + 1):
                buffer.add(envs.step(rng.integers(envs.num_actions, size=envs.count))[0])
            buffer.fill_by_repeating()
            steps = max(s.learning_starts, s.exploration_steps)
        next_update = max(steps, s.learning_starts) + s.update_every
        next_target_update = next_update + s.target_update_every

        running = True
        while running:
            with meter.phase("inference"):
                action = act(learner.q, envs, epsilon_at(steps, s), rng, rank.device)
            with meter.phase("env"):
                transitions, returns = envs.step(action)
            with meter.phase("replay"):
                buffer.add(transitions)
            meter.step(len(transitions))
            for episode_return in returns:
                meter.episode(episode_return)
            new_steps, running = rank.agree(len(transitions), meter.running)
            steps += new_steps

            # Every update that is due, however many steps the envs took at once.
            while next_update <= steps:
                with meter.phase("replay"):
                    batch = batches.next()
                with meter.phase("learn"):
                    learner.update(batch)
                    while next_target_update <= next_update:
                        learner.update_target()
                        next_target_update += s.target_update_every
                meter.update(batch_size)
                next_update += s.update_every
    return learner.q


def buffer_for(envs: Envs, capacity: int) -> Buffer:
    if envs.has_images:
        return ImageBuffer(capacity, envs.obs_shape, envs.count)
    return ReplayBuffer(capacity, envs.obs_shape[0])


def network_for(envs: Envs, s: SimpleNamespace) -> nn.Module:
    if envs.has_images:
        return image_network(envs.obs_shape, envs.num_actions)
    return vector_network(envs.obs_shape[0], envs.num_actions, s.hidden_size, s.hidden_layers)


def epsilon_at(steps: int, s: SimpleNamespace) -> float:
    progress = min(steps / s.exploration_steps, 1.0)
    return float(s.epsilon_start + progress * (s.epsilon_final - s.epsilon_start))


def act(
    q: nn.Module, envs: Envs, epsilon: float, rng: np.random.Generator, device: torch.device
) -> NDArray[np.int64]:
    explores = rng.random(envs.count) < epsilon
    exploring = np.count_nonzero(explores)
    if exploring == envs.count:
        return rng.integers(envs.num_actions, size=envs.count)
    with torch.inference_mode():
        values = q(torch.from_numpy(envs.obs).to(device))
    action: NDArray[np.int64] = values.cpu().numpy().argmax(1)
    if exploring:
        action[explores] = rng.integers(envs.num_actions, size=exploring)
    return action


class Learner:
    def __init__(self, q: nn.Module, s: SimpleNamespace, rank: Rank) -> None:
        self.q = q.to(rank.device)
        self._synchronised_q = rank.synchronised(self.q)
        self._target = copy.deepcopy(self.q).requires_grad_(False)
        self._optimizer = torch.optim.Adam(self.q.parameters(), s.learning_rate, fused=True)
        self._gamma = s.gamma
        # Ranks' gradients are averaged, and their shares of the batch can differ by a sample.
        self._loss_scale = rank.count / s.batch_size

    def update(self, batch: Batch) -> None:
        next_value = self._target(batch.next_obs).amax(1, keepdim=True)
        target = batch.reward + self._gamma * (1 - batch.terminated) * next_value
        value = self._synchronised_q(batch.obs).gather(1, batch.action)
        loss = nn.functional.mse_loss(value, target, reduction="sum") * self._loss_scale
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()

    def update_target(self) -> None:
        self._target.load_state_dict(self.q.state_dict())
