"""The distribution of actions, from an ``ActorCritic``'s output without its last column."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from autotune.trainers.task import Task

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


# Not torch.distributions: its checks make the host wait for the GPU, and cost more than a small
# network does.
class Categorical:
    @staticmethod
    def sample(logits: NDArray[Any], rng: np.random.Generator) -> NDArray[np.int64]:
        action: NDArray[np.int64] = (logits + rng.gumbel(size=logits.shape)).argmax(1)
        return action

    @staticmethod
    def judge(logits: torch.Tensor, action: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each action's log probability, and the entropy."""
        log_probs = logits.log_softmax(-1)
        chosen = log_probs.gather(-1, action.unsqueeze(-1)).squeeze(-1)
        return chosen, -(log_probs.exp() * log_probs).sum(-1)


class Gaussian:
    @staticmethod
    def sample(parameters: NDArray[Any], rng: np.random.Generator) -> NDArray[np.float32]:
        size = parameters.shape[1] // 2
        mean, log_std = parameters[:, :size], parameters[:, size:]
        action: NDArray[np.float32] = rng.standard_normal(mean.shape, np.float32)
        action *= np.exp(log_std)
        action += mean
        return action

    @staticmethod
    def judge(parameters: torch.Tensor, action: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, log_std = parameters.chunk(2, -1)
        scale = (log_std + _LOG_SQRT_2PI).sum(-1)
        distance = ((action - mean) / log_std.exp()).square().sum(-1)
        return -0.5 * distance - scale, scale + 0.5 * action.shape[-1]


def policy_for(task: Task) -> type[Categorical | Gaussian]:
    return Gaussian if task.is_continuous else Categorical


def epsilon_greedy(
    values: NDArray[Any], explores: NDArray[np.bool_], rng: np.random.Generator
) -> NDArray[np.int64]:
    """The action of the highest value, or a random one for each env that explores."""
    action: NDArray[np.int64] = values.argmax(1)
    if exploring := np.count_nonzero(explores):
        action[explores] = rng.integers(values.shape[1], size=exploring)
    return action
