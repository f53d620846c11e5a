"""Deep Q-learning (Mnih et al., 2015), for discrete actions.

``batch_size``, ``num_envs`` and ``buffer_size`` are totals over all ranks.
"""

from collections.abc import Mapping
from contextlib import closing
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from autotune.agent.meter import Meter
from autotune.trainers.device import Inference, inference
from autotune.trainers.envs import Envs, Step
from autotune.trainers.knobs import DQN
from autotune.trainers.networks import epsilon_greedy, q_network
from autotune.trainers.q_learner import SEED_STEPS, Batches, QLearner
from autotune.trainers.ranks import Rank, start
from autotune.trainers.replay import ACTION, AHEAD, DISCOUNT, REWARD, Replay, new_transitions
from autotune.trainers.task import Task

__all__ = ["train"]


def train(config: Mapping[str, Any], meter: Meter) -> nn.Module:
    """Train until ``meter.running`` is false, and return the Q-network."""
    return start(DQN, train_rank, config, meter)


def train_rank(rank: Rank, task: Task, s: SimpleNamespace, meter: Meter) -> nn.Module:
    own_seed, env_seed, replay_seed = rank.seeds(meter.seed, 3)
    rng, count = np.random.default_rng(own_seed), rank.share(s.num_envs)
    # The latest observations begin no transition yet, so they take room beyond the buffer's size.
    replay = Replay(task, max(rank.share(s.buffer_size), 2 * count) + count, s.compression)
    batches = Batches(replay, rank.share(s.batch_size), rank.device, s.replay_threads, replay_seed)

    with closing(Envs(task, count, s, env_seed, torch.get_num_threads())) as envs, closing(batches):
        torch.manual_seed(meter.seed)
        q = q_network(task, s)
        learner = QLearner(q, s, rank, batches, double=False)
        infer = inference(q, envs.obs, s.compile)

        recorder, steps = Recorder(replay, envs, s.gamma), 0
        if meter.speed_trial:
            for _ in range(SEED_STEPS // count + 1):
                action = rng.integers(task.action_size, size=count)
                recorder.record(action, envs.step(action))
            replay.fill_by_repeating()
            recorder = Recorder(replay, envs, s.gamma)
            steps = max(s.learning_starts, s.exploration_steps)
            learner.begin_at(steps)

        rank.await_all()
        running = True
        while running:
            with meter.phase("inference"):
                action = act(infer, envs.obs, epsilon_at(steps, s), task.action_size, rng)
            step = envs.play(action, meter)
            with meter.phase("replay"):
                recorder.record(action, step)
            new_steps, running = rank.agree(step.transitions, meter.running)
            steps += new_steps
            while learner.next_update <= steps:  # however many steps the envs took at once
                learner.update(meter)
    return q


def epsilon_at(steps: int, s: SimpleNamespace) -> float:
    progress = min(steps / s.exploration_steps, 1.0)
    return float(s.epsilon_start + progress * (s.epsilon_final - s.epsilon_start))


def act(
    infer: Inference, obs: NDArray[Any], epsilon: float, choices: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    explores = rng.random(len(obs)) < epsilon
    if np.count_nonzero(explores) == len(obs):  # the network has no say
        return rng.integers(choices, size=len(obs))
    return epsilon_greedy(infer(obs), explores, rng)


class Recorder:
    """Stores each step's observations, with the transitions that led to them."""

    def __init__(self, replay: Replay, envs: Envs, gamma: float) -> None:
        self._replay, self._envs, self._gamma = replay, envs, gamma
        self._transitions = new_transitions(envs.count)
        replay.add(envs.obs, new_transitions(0))

    def record(self, action: NDArray[np.int64], step: Step) -> None:
        new = self._transitions
        new[:, ACTION], new[:, REWARD] = action, step.reward
        new[:, DISCOUNT], new[:, AHEAD] = self._gamma, len(new)
        if step.returns:
            new[step.terminated, DISCOUNT] = 0
        if step.transitions < len(new):
            new[~step.real, AHEAD] = 0
        self._replay.add(self._envs.obs, new, behind=len(new))
