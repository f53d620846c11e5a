"""Ape-X (Horgan et al., 2018): actors that explore to different degrees feed one prioritised
replay buffer, from which a learner does double Q-learning on n-step returns.

The learner takes a rollout only when it owes no update, and an actor waits when its slots are
full. That limits the samples per insert, so ``update_every`` holds although both run at once.
``batch_size``, ``num_envs``, ``num_actors`` and ``buffer_size`` are totals over all ranks.
"""

import math
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from autotune.agent.meter import Meter
from autotune.trainers.actors import Actors, Behaviour
from autotune.trainers.knobs import APEX
from autotune.trainers.networks import epsilon_greedy, q_network
from autotune.trainers.q_learner import SEED_STEPS, Batches, QLearner
from autotune.trainers.ranks import Rank, start
from autotune.trainers.replay import (
    ACTION,
    AHEAD,
    DISCOUNT,
    REWARD,
    PrioritisedReplay,
    Rows,
    new_transitions,
)
from autotune.trainers.rollout import Array, Rollout
from autotune.trainers.task import Task

__all__ = ["train"]

_SLOTS_EACH = 2  # one is played into while the other waits for the learner
# Reading errors back makes the host wait for the GPU, so it is done for several updates at once.
_UPDATES_PER_READ = 8


def train(config: Mapping[str, Any], meter: Meter) -> nn.Module:
    """Train until ``meter.running`` is false, and return the Q-network."""
    return start(APEX, train_rank, config, meter)


def train_rank(rank: Rank, task: Task, s: SimpleNamespace, meter: Meter) -> nn.Module:
    torch.manual_seed(meter.seed)
    q = q_network(task, s)
    explore = partial(choose, epsilons(s.num_envs, s.epsilon_base))
    behaviour = Behaviour(partial(q_network, task, s), task.action_size, explore, looks_ahead=True)
    rollout_rows = (s.rollout_length + 1) * math.ceil(s.num_envs / s.num_actors)
    capacity = max(rank.share(s.buffer_size), rollout_rows)
    exponents = (s.priority_exponent, s.importance_exponent)
    replay = PrioritisedReplay(task, capacity, s.compression, *exponents)
    (seed,) = rank.seeds(meter.seed, 1)
    batches = Batches(replay, rank.share(s.batch_size), rank.device, s.replay_threads, seed)

    with (
        closing(Actors(rank, task, s, behaviour, q, _SLOTS_EACH, meter)) as actors,
        closing(batches),
    ):
        learner = QLearner(q, s, rank, batches, double=True)
        rank.await_all()
        actors.begin(learner.weights)

        def insert() -> int:
            rollout, _ = actors.oldest()
            with meter.phase("replay"):
                transitions, errors = n_step(rollout, s.n_step, s.gamma)
                obs = rollout.obs.reshape(-1, *task.obs_shape)
                replay.add_with_errors(obs, transitions, errors)
            steps = int(rollout.real.sum())
            actors.give_back()
            return steps

        if meter.speed_trial:
            while len(replay) < min(SEED_STEPS, capacity):
                insert()
            replay.fill_by_repeating()
            learner.begin_at(0)

        steps, running = 0, True
        unread: list[tuple[Rows, torch.Tensor]] = []
        while running:
            new_steps, running = rank.agree(insert(), meter.running)
            steps += new_steps
            while learner.next_update <= steps:
                numbers, errors = learner.update(meter)
                unread.append((numbers, errors.clone()))
                if len(unread) == _UPDATES_PER_READ:
                    with meter.phase("learn"):
                        actors.publish(learner.weights, learner.next_update)
                    with meter.phase("replay"):
                        reprioritise(replay, unread)
                actors.check()
    return q


def epsilons(num_envs: int, base: float) -> Array:
    """The paper's ladder, from ``base`` down to its 8th power.

    It has a rung for each env, so that the mix of play is the same for any count of actors.
    """
    ladder: Array = base ** (np.linspace(1, 8, num_envs) if num_envs > 1 else np.array([4.5]))
    return ladder


def choose(ladder: Array, numbers: range, rng: np.random.Generator, values: Array) -> Array:
    explores = rng.random(len(numbers)) < ladder[numbers.start : numbers.stop]
    return epsilon_greedy(values, explores, rng)


def n_step(rollout: Rollout[Array], n: int, gamma: float) -> tuple[Array, Array]:
    """A transition for each row, and its error by the actor's own values.

    One is shorter than ``n`` steps where its episode or the rollout ends first.
    """
    length, envs = rollout.real.shape
    steps, goes_on = np.zeros((length, envs), np.int64), rollout.real.copy()
    reward, discount = np.zeros((length, envs)), np.ones((length, envs))
    for k in range(n):
        rows = slice(length - k)
        taken = goes_on[rows]
        steps[rows] += taken
        reward[rows] += taken * discount[rows] * rollout.reward[k:]
        discount[rows] *= np.where(taken, gamma * ~rollout.terminated[k:], 1)
        taken &= ~rollout.ended[k:]

    t, env = np.indices((length, envs), sparse=True)
    next_value = rollout.output.max(2)[t + steps, env]
    errors = reward + discount * next_value - rollout.output[t, env, rollout.action]
    new = new_transitions(length, envs)
    new[..., ACTION], new[..., REWARD] = rollout.action, reward
    new[..., DISCOUNT], new[..., AHEAD] = discount, steps * envs
    return new.reshape(length * envs, -1), errors.ravel()


def reprioritise(replay: PrioritisedReplay, unread: list[tuple[Rows, torch.Tensor]]) -> None:
    numbers, errors = zip(*unread, strict=True)
    replay.set_errors(np.concatenate(numbers), torch.cat(errors).cpu().numpy().ravel())
    unread.clear()
