"""A stretch of play, of the same number of steps in each of several envs."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from autotune.agent.meter import Meter
from autotune.trainers.device import Inference, to_device
from autotune.trainers.envs import Envs
from autotune.trainers.task import Task

A = TypeVar("A")
Array = NDArray[Any]


class Rollout(NamedTuple, Generic[A]):
    """Arrays by step and then by env. The last four are as in ``Step``.

    ``obs`` and ``output`` have one step more. After an episode's end comes its last observation,
    in a row that is not ``real``, so the row after a transition always holds where it led.
    """

    obs: A
    output: A  # of the network that played
    action: A
    reward: A
    terminated: A
    ended: A
    real: A


def new_rollout(
    task: Task, length: int, envs: int, output_size: int, make: Callable[..., Any] = np.zeros
) -> Rollout[Any]:
    """``make(shape, dtype)`` gives each array."""
    rows = (length, envs)
    action = ((*rows, task.action_size), np.float32) if task.is_continuous else (rows, np.int64)
    return Rollout(
        make((length + 1, envs, *task.obs_shape), task.obs_dtype),
        make((length + 1, envs, output_size), np.float32),
        make(*action),
        make(rows, np.float32),
        *(make(rows, bool) for _ in range(3)),
    )


def collect(
    rollout: Rollout[Array],
    envs: Envs,
    infer: Inference,
    choose: Callable[[Array], Array],
    meter: Meter,
    looks_ahead: bool = True,
) -> None:
    """Fill the rollout. Unless it ``looks_ahead``, the last row of ``output`` is left out."""
    obs, output, action, reward, terminated, ended, real = rollout
    for t in range(len(action)):
        with meter.phase("inference"):
            obs[t] = envs.obs
            output[t] = new_output = infer(envs.obs)
            action[t] = new_action = choose(new_output)
        reward[t], terminated[t], ended[t], real[t], *_ = envs.play(new_action, meter)
    with meter.phase("inference"):
        obs[-1] = envs.obs
        if looks_ahead:
            output[-1] = infer(envs.obs)


def on_device(rollout: Rollout[Array], device: torch.device) -> Rollout[torch.Tensor]:
    return Rollout(*(to_device(array, device) for array in rollout))


def td_errors(rollout: Rollout[torch.Tensor], value: torch.Tensor, gamma: float) -> torch.Tensor:
    """``value`` has the extra step. A time limit is bootstrapped through, a termination is not."""
    return rollout.reward + gamma * value[1:] * ~rollout.terminated - value[:-1]


def discounted_sums(terms: torch.Tensor, decay: torch.Tensor) -> torch.Tensor:
    """``sums[t] = terms[t] + decay[t] * sums[t + 1]``, in as many passes as the length has bits."""
    sums, decay, reach = terms.clone(), decay.clone(), 1
    while reach < len(sums):
        sums[:-reach] += decay[:-reach] * sums[reach:]
        decay[:-reach] = decay[:-reach] * decay[reach:]
        reach *= 2
    return sums
