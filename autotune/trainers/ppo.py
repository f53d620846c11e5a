"""Proximal policy optimisation (Schulman et al., 2017), for discrete or continuous actions.

``batch_size`` and ``num_envs`` are totals over all ranks, and ``rollout_length`` is per env.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from autotune.agent.meter import Meter
from autotune.trainers.device import inference, to_device
from autotune.trainers.envs import Envs
from autotune.trainers.knobs import PPO
from autotune.trainers.networks import ActorCritic, policy_for
from autotune.trainers.optimiser import Optimiser
from autotune.trainers.ranks import Rank, start
from autotune.trainers.rollout import (
    Array,
    Rollout,
    collect,
    discounted_sums,
    new_rollout,
    on_device,
    td_errors,
)
from autotune.trainers.task import Task

__all__ = ["train"]


class Batch(NamedTuple):
    obs: torch.Tensor
    action: torch.Tensor
    log_prob: torch.Tensor  # under the policy that played
    advantage: torch.Tensor
    value_target: torch.Tensor


def train(config: Mapping[str, Any], meter: Meter) -> nn.Module:
    """Train until ``meter.running`` is false, and return the policy and value network."""
    return start(PPO, train_rank, config, meter)


def train_rank(rank: Rank, task: Task, s: SimpleNamespace, meter: Meter) -> nn.Module:
    env_seed, own_seed = rank.seeds(meter.seed, 2)
    rng, policy = np.random.default_rng(own_seed), policy_for(task)
    batch_size = rank.share(s.batch_size)

    with closing(Envs(task, rank.share(s.num_envs), s, env_seed, torch.get_num_threads())) as envs:
        torch.manual_seed(meter.seed)
        network = ActorCritic(task, s)
        optimiser = Optimiser(
            network, partial(loss, network, task, s), rank, s.learning_rate, s.max_grad_norm
        )
        infer = inference(network, envs.obs, s.compile)
        rollout = new_rollout(task, s.rollout_length, envs.count, network.output_size)
        batches = partial(minibatches, rollout, task, s, batch_size, rank.device, rng)
        if s.compile:
            rollout.real[:] = True
            optimiser.compile(next(batches(1)))
        rank.await_all()

        # Every update has a full batch. Samples that are due but fill none are drawn from the next
        # rollout, so that each step is trained on `epochs` times in the mean, whatever the sizes.
        samples_due, running = 0, True
        while running:
            collect(rollout, envs, infer, lambda output: policy.sample(output[:, :-1], rng), meter)
            steps, running = rank.agree(int(rollout.real.sum()), meter.running)
            updates, samples_due = divmod(samples_due + s.epochs * steps, s.batch_size)
            due = batches(updates)
            for _ in range(updates):
                with meter.phase("learn"):
                    optimiser.update(next(due))
                meter.update(batch_size)
    return network


def gae(
    rollout: Rollout[torch.Tensor], value: torch.Tensor, gamma: float, lambda_: float
) -> torch.Tensor:
    """Generalised advantage estimates (Schulman et al., 2016)."""
    return discounted_sums(td_errors(rollout, value, gamma), gamma * lambda_ * ~rollout.ended)


def minibatches(
    played: Rollout[Array],
    task: Task,
    s: SimpleNamespace,
    size: int,
    device: torch.device,
    rng: np.random.Generator,
    count: int,
) -> Iterator[Batch]:
    """Cut from one shuffle of the real rows after another. The rollout goes to the device once."""
    real = np.flatnonzero(played.real)
    shuffles = [rng.permutation(real) for _ in range(math.ceil(count * size / len(real)))]
    order = to_device(np.concatenate(shuffles)[: count * size], device)

    rollout = on_device(played, device)
    value = rollout.output[..., -1]
    advantage = gae(rollout, value, s.gamma, s.gae_lambda)
    spread, mean = torch.std_mean(advantage.flatten()[order[: len(real)]], correction=0)
    log_prob, _ = policy_for(task).judge(rollout.output[:-1, :, :-1], rollout.action)
    normalised, value_target = (advantage - mean) / (spread + 1e-8), advantage + value[:-1]
    whole = Batch(rollout.obs, rollout.action, log_prob, normalised, value_target)
    columns = [column.flatten(0, 1) for column in whole]
    for index in order.view(count, size):
        yield Batch(*[column.index_select(0, index) for column in columns])


def loss(network: nn.Module, task: Task, s: SimpleNamespace, batch: Batch) -> tuple[torch.Tensor]:
    output = network(batch.obs)
    log_prob, entropy = policy_for(task).judge(output[:, :-1], batch.action)
    ratio = (log_prob - batch.log_prob).exp()
    clipped = ratio.clamp(1 - s.clip_range, 1 + s.clip_range)
    gain = torch.minimum(ratio * batch.advantage, clipped * batch.advantage)
    value_error = (output[:, -1] - batch.value_target).square()
    return ((s.value_cost * value_error - gain - s.entropy_cost * entropy).sum() / s.batch_size,)
