"""IMPALA (Espeholt et al., 2018): actors play on while a learner trains, and V-trace makes up for
their older policy. For discrete or continuous actions.

``batch_size`` counts env steps, so a batch is ``batch_size / rollout_length`` trajectories. It,
``num_envs`` and ``num_actors`` are totals over all ranks.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from autotune.agent.meter import Meter
from autotune.trainers.actors import MOST_SLOTS, Actors, Behaviour
from autotune.trainers.knobs import IMPALA
from autotune.trainers.networks import ActorCritic, policy_for
from autotune.trainers.optimiser import Optimiser
from autotune.trainers.ranks import Rank, start
from autotune.trainers.rollout import (
    Array,
    Rollout,
    discounted_sums,
    new_rollout,
    on_device,
    td_errors,
)
from autotune.trainers.task import Task

__all__ = ["train"]


def train(config: Mapping[str, Any], meter: Meter) -> nn.Module:
    """Train until ``meter.running`` is false, and return the policy and value network."""
    return start(IMPALA, train_rank, config, meter)


def train_rank(rank: Rank, task: Task, s: SimpleNamespace, meter: Meter) -> nn.Module:
    torch.manual_seed(meter.seed)
    network, trajectories = ActorCritic(task, s), s.batch_size // s.rollout_length
    behaviour = Behaviour(
        partial(ActorCritic, task, s), network.output_size, partial(choose, task), looks_ahead=False
    )
    # Room for one whole batch, to be played while the one before is learned from.
    slots_each = min(1 + math.ceil(trajectories / s.num_envs), MOST_SLOTS)

    with closing(Actors(rank, task, s, behaviour, network, slots_each, meter)) as actors:
        optimiser = Optimiser(
            network, partial(loss, network, task, s), rank, s.learning_rate, s.max_grad_norm
        )
        batch = new_rollout(task, s.rollout_length, rank.share(trajectories), network.output_size)
        if s.compile:
            optimiser.compile(on_device(batch, rank.device))
        rank.await_all()
        actors.begin(optimiser.weights)

        for updates, played_by in enumerate(refill(batch, actors, meter)):
            with meter.phase("learn"):
                optimiser.update(on_device(batch, rank.device))
                actors.publish(optimiser.weights, updates + 1)
            meter.update(int(batch.real.sum()), policy_lag=updates - played_by)
            if not rank.agree(0, meter.running)[1]:
                break
    return network


def choose(task: Task, numbers: range, rng: np.random.Generator, output: Array) -> Array:
    return policy_for(task).sample(output[:, :-1], rng)


def refill(batch: Rollout[Array], actors: Actors, meter: Meter) -> Iterator[float]:
    """Fill the batch again and again. Yields the mean version of the weights that played it."""
    size, taken = batch.real.shape[1], 0
    while True:
        filled = versions = 0
        while filled < size:
            rollout, version = actors.oldest()
            count = min(rollout.real.shape[1] - taken, size - filled)
            with meter.phase("replay"):
                for target, source in zip(batch, rollout, strict=True):
                    target[:, filled : filled + count] = source[:, taken : taken + count]
            filled, versions = filled + count, versions + count * version
            taken = (taken + count) % rollout.real.shape[1]
            if not taken:
                actors.give_back()
        yield versions / size


def vtrace(
    batch: Rollout[torch.Tensor], value: torch.Tensor, ratio: torch.Tensor, gamma: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Value targets and advantages. Both of the paper's bounds on the ``ratio`` are 1."""
    rho, errors = ratio.clamp(max=1), td_errors(batch, value, gamma)
    goes_on = gamma * ~batch.ended
    correction = discounted_sums(rho * errors, goes_on * rho)
    later = torch.cat([correction[1:], torch.zeros_like(correction[:1])])
    return value[:-1] + correction, rho * (errors + goes_on * later)


def loss(
    network: nn.Module, task: Task, s: SimpleNamespace, batch: Rollout[torch.Tensor]
) -> tuple[torch.Tensor]:
    policy = policy_for(task)
    output = network(batch.obs.flatten(0, 1)).view_as(batch.output)
    log_prob, entropy = policy.judge(output[:-1, :, :-1], batch.action)
    value = output[..., -1]
    with torch.no_grad():
        played_log_prob, _ = policy.judge(batch.output[:-1, :, :-1], batch.action)
        target, advantage = vtrace(batch, value, (log_prob - played_log_prob).exp(), s.gamma)
    value_error = (value[:-1] - target).square()
    each = s.value_cost * value_error - advantage * log_prob - s.entropy_cost * entropy
    return ((each * batch.real).sum() / s.batch_size,)
