"""A vector env whose steps come back as transitions."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_MODES = {"sync": "sync", "async": "async", "native": "vector_entry_point"}


@dataclass(frozen=True, slots=True)
class Transitions:
    obs: Floats
    action: NDArray[np.int64]
    reward: NDArray[Any]
    next_obs: Floats
    terminated: NDArray[np.bool_]  # not truncated: a time limit leaves value to bootstrap from

    def __len__(self) -> int:
        return len(self.action)


class Envs:
    """Discrete actions, numbered from 0, and vector observations.

    Gymnasium resets an env on the step after its episode ends, and ignores that step's action.
    Such a row is no transition: it is left out, and is not counted as a step.
    """

    def __init__(self, env_id: str, count: int, vectorization: str, seed: int) -> None:
        self._envs = gym.make_vec(env_id, count, vectorization_mode=_MODES[vectorization])
        observations, actions = self._envs.single_observation_space, self._envs.single_action_space
        if not (
            isinstance(actions, gym.spaces.Discrete)
            and isinstance(observations, gym.spaces.Box)
            and len(observations.shape) == 1
        ):
            self.close()
            raise ValueError(
                f"This trainer needs Discrete actions and a vector (1-D Box) of observations. "
                f"{env_id} has actions {actions} and observations {observations}."
            )
        self.count = count
        self.obs_size: int = observations.shape[0]
        self.num_actions = int(actions.n)
        self._first_action = int(actions.start)
        self.obs: Floats = np.array(self._envs.reset(seed=seed)[0], np.float32)
        self._resetting = np.zeros(count, bool)
        self._any_resetting = False
        self._returns = np.zeros(count)

    def step(self, action: NDArray[np.int64]) -> tuple[Transitions, list[float]]:
        """The real transitions, and the returns of the episodes that ended."""
        outcome = self._envs.step(action + self._first_action if self._first_action else action)
        obs, reward, terminated, truncated = self.obs, *outcome[1:4]
        self.obs = np.array(outcome[0], np.float32)
        columns: tuple[Any, ...] = (obs, action, reward, self.obs, terminated)
        self._returns += reward
        if self._any_resetting:
            real = ~self._resetting
            transitions = Transitions(*(column[real] for column in columns))
            self._returns[self._resetting] = 0.0
        else:
            transitions = Transitions(*columns)
        self._resetting = terminated | truncated
        self._any_resetting = bool(np.count_nonzero(self._resetting))
        return transitions, self._returns[self._resetting].tolist() if self._any_resetting else []

    def close(self) -> None:
        self._envs.close()
