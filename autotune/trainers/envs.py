"""A vector env whose steps come back as transitions."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from autotune.trainers.atari import SEED_LIMIT, make_atari
from autotune.trainers.knobs import is_atari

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


@dataclass(frozen=True, slots=True)
class ImageStep:
    """A row for every env, so that each ``obs`` is the step before's ``next_obs``."""

    obs: NDArray[np.uint8]
    action: NDArray[np.int64]
    reward: NDArray[Any]
    next_obs: NDArray[np.uint8]
    terminated: NDArray[np.bool_]
    real: NDArray[np.bool_]  # false where the env was only reset

    def __len__(self) -> int:
        return int(np.count_nonzero(self.real))


class Envs:
    """Discrete actions, numbered from 0, and observations that are vectors or images.

    Gymnasium resets an env on the step after its episode ends, and ignores that step's action.
    Such a row is no transition: it is left out, or marked among images, and is not counted.
    """

    def __init__(
        self, env_id: str, count: int, vectorization: str, seed: int, threads: int = 1
    ) -> None:
        self._atari = is_atari(env_id)
        if self._atari:
            # Under sync or async, the same id would give single frames of 210x160x3.
            self._envs, seed = make_atari(env_id, count, threads), seed % SEED_LIMIT
        else:
            self._envs = gym.make_vec(env_id, count, vectorization_mode=_MODES[vectorization])
        observations, actions = self._envs.single_observation_space, self._envs.single_action_space
        if not (
            isinstance(actions, gym.spaces.Discrete)
            and isinstance(observations, gym.spaces.Box)
            and (len(observations.shape) == 1 or _is_image(observations))
        ):
            self.close()
            raise ValueError(
                "This trainer needs Discrete actions, and observations that are vectors (1-D Box) "
                "or images (3-D Box of uint8). "
                f"{env_id} has actions {actions} and observations {observations}."
            )
        self.count = count
        self.obs_shape: tuple[int, ...] = observations.shape
        self.has_images = _is_image(observations)
        self.num_actions = int(actions.n)
        self._first_action = int(actions.start)
        self._dtype = np.dtype(np.uint8 if self.has_images else np.float32)
        self.obs: NDArray[Any] = np.array(self._envs.reset(seed=seed)[0], self._dtype)
        self._resetting = np.zeros(count, bool)
        self._any_resetting = False
        self._returns = np.zeros(count)

    def step(self, action: NDArray[np.int64]) -> tuple[Transitions | ImageStep, list[float]]:
        """The real transitions, and the unclipped returns of the episodes that ended."""
        outcome = self._envs.step(action + self._first_action if self._first_action else action)
        obs, reward, terminated, truncated = self.obs, *outcome[1:4]
        self.obs = np.array(outcome[0], self._dtype)
        columns: tuple[Any, ...] = (obs, action, reward, self.obs, terminated)
        self._returns += reward
        transitions: Transitions | ImageStep
        if self.has_images:
            reward = np.clip(reward, -1, 1) if self._atari else reward
            transitions = ImageStep(obs, action, reward, self.obs, terminated, ~self._resetting)
            self._returns[self._resetting] = 0.0
        elif self._any_resetting:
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


def _is_image(space: gym.spaces.Box) -> bool:
    return len(space.shape) == 3 and space.dtype == np.uint8
