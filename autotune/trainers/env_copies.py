"""Copies of an env, stepped one after another.

Gymnasium's ``SyncVectorEnv`` plays the same, but also gathers infos and handles every kind of
space, which takes longer than a step of a small env.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray


class EnvCopies(gym.vector.VectorEnv[Any, Any, Any]):
    """For observations in a Box. Each call overwrites the arrays that the last one gave."""

    def __init__(self, envs: Sequence[gym.Env[Any, Any]]) -> None:
        self.envs, self.num_envs = envs, len(envs)
        self.single_observation_space = space = envs[0].observation_space
        self.single_action_space = envs[0].action_space
        self._obs = np.zeros((len(envs), *(space.shape or ())), space.dtype)
        self._reward = np.zeros(len(envs))
        self._terminated, self._truncated = np.zeros((2, len(envs)), bool)
        self._ended = [False] * len(envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        for index, env in enumerate(self.envs):
            self._obs[index] = env.reset(seed=None if seed is None else seed + index)[0]
            self._ended[index] = False
        return self._obs, {}

    def step(self, actions: NDArray[Any]) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs, rewards, ended = self._obs, self._reward, self._ended
        self._terminated[:] = self._truncated[:] = False
        each = actions.tolist() if actions.ndim == 1 and actions.dtype.kind == "i" else actions
        for index, env in enumerate(self.envs):
            if ended[index]:
                obs[index], rewards[index], ended[index] = env.reset()[0], 0.0, False
                continue
            obs[index], rewards[index], terminated, truncated, _ = env.step(each[index])
            if terminated or truncated:
                self._terminated[index], self._truncated[index] = terminated, truncated
                ended[index] = True
        return obs, rewards, self._terminated, self._truncated, {}

    def close_extras(self, **_: Any) -> None:
        for env in self.envs:
            env.close()
