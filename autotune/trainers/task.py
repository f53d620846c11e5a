"""What an env id asks of a trainer, and vector envs that ask the same in every mode.

Gymnasium's ``SyncVectorEnv`` plays the same, but also gathers infos and handles every kind of
space, which takes longer than a step of a small env.
"""

import math
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import FlattenObservation
from numpy.typing import NDArray

from autotune.records.text import literal
from autotune.trainers.knobs import ATARI_STEP_FRAMES, BUILT_INS, BuiltIn, is_atari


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


VectorEnv = gym.vector.VectorEnv[Any, Any, Any]

# The least that leaves a pixel after the three convolutions: 36 -> 8 -> 3 -> 1.
_MIN_SIDE_PIXELS = 36


@dataclass(frozen=True)
class Task:
    """Observations are images of bytes, or else vectors of floats."""

    env_id: str
    obs_shape: tuple[int, ...]
    actions: Box | Discrete

    @property
    def has_images(self) -> bool:
        return len(self.obs_shape) == 3

    @property
    def obs_dtype(self) -> type[np.uint8 | np.float32]:
        return np.uint8 if self.has_images else np.float32

    @property
    def is_continuous(self) -> bool:
        return isinstance(self.actions, Box)

    @property
    def action_size(self) -> int:
        """How many choices there are, or how many numbers a continuous action has."""
        actions = self.actions
        return math.prod(actions.shape) if isinstance(actions, Box) else int(actions.n)


def task_for(built_in: BuiltIn, env_id: str, vectorization: str) -> Task:
    """Makes the env once. Raises ValueError if the trainer cannot take it in this mode."""
    with closing(make_vector_env(env_id, 1)) as envs:
        observations, actions = envs.single_observation_space, envs.single_action_space
    if not isinstance(actions, Box | Discrete):
        raise ValueError(f"The built-ins need Discrete or Box actions, and {env_id} has {actions}.")
    if isinstance(actions, Box) and not built_in.takes_continuous_actions:
        raise ValueError(
            f"{built_in.name} needs Discrete actions, and {env_id} has {actions}. "
            "ppo and impala take those."
        )
    task = Task(env_id, observations.shape or (), actions)
    if vectorization == "native" and not is_atari(env_id):
        _refuse_another_workload(task)
    return task


def make_vector_env(env_id: str, count: int, native: bool = False, threads: int = 1) -> VectorEnv:
    """In this process."""
    if is_atari(env_id):  # under sync, the same id would give single frames of 210x160x3
        return make_atari(env_id, count, threads)
    if native:
        return gym.make_vec(env_id, count, "vector_entry_point")
    copies = (gym.make(env_id, disable_env_checker=True) for _ in range(count))
    return EnvCopies([_as_image_or_vector(env) for env in copies])


def _as_image_or_vector(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    space = env.observation_space
    if isinstance(space, Box) and (len(space.shape) == 1 or _is_image(space)):
        return env
    if not space.is_np_flattenable:
        raise ValueError(f"The built-ins need observations of a fixed size, and not {space}.")
    return FlattenObservation(env)


def _is_image(space: Box) -> bool:
    if len(space.shape) != 3 or space.dtype != np.uint8:
        return False
    first, middle, last = space.shape  # the channels are the shorter of the outer two
    return min(middle, max(first, last)) >= _MIN_SIDE_PIXELS


def _refuse_another_workload(task: Task) -> None:
    advice = "Set vectorization to sync or async."
    if gym.spec(task.env_id.rpartition(":")[2]).vector_entry_point is None:
        raise ValueError(f"{task.env_id} has no native vector env. {advice}")
    with closing(make_vector_env(task.env_id, 1, native=True)) as envs:
        shape, actions = envs.single_observation_space.shape, envs.single_action_space
        resets = envs.metadata.get("autoreset_mode", gym.vector.AutoresetMode.NEXT_STEP)
    if (shape, actions) != (task.obs_shape, task.actions):
        raise ValueError(
            f"{task.env_id}'s native vector env is another workload: it has observations of shape "
            f"{shape} and actions {actions}, against {task.obs_shape} and {task.actions}. {advice}"
        )
    if gym.vector.AutoresetMode(resets) is not gym.vector.AutoresetMode.NEXT_STEP:
        raise ValueError(
            f"{task.env_id}'s native vector env does not reset on the step after an episode's "
            f"end. {advice}"
        )


# Atari games, through ale-py's own vector env.

# ale-py's seeds are signed 32-bit ints, and its envs take consecutive ones.
SEED_LIMIT = 2**30


def make_atari(env_id: str, count: int, threads: int) -> gym.vector.VectorEnv[Any, Any, Any]:
    """Stacks of 4 grey 84x84 frames, and the game's own rewards."""
    try:
        import_module("ale_py")  # registers the games
    except ModuleNotFoundError as error:
        if error.name != "ale_py":
            raise
        raise ModuleNotFoundError(
            f'{env_id} needs the atari extra. In autotune\'s folder, run: pip install ".[atari]"',
            name="ale_py",
        ) from None
    from ale_py.vector_env import AtariVectorEnv

    # Not through make_vec: the ids from before v5 have no vector entry point.
    registered = gym.spec(env_id.removeprefix("ale_py:")).kwargs
    return AtariVectorEnv(
        **{**registered, "frameskip": ATARI_STEP_FRAMES},
        num_envs=count,
        num_threads=min(threads, count),
        reward_clipping=False,
    )


# Finds, before any trial, what a built-in trainer could only find out by running.


def check(arguments: dict[str, Any]) -> str | None:
    """Returns why the trainer cannot run here, or None. Makes each env once."""
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")  # as torch
    if arguments["compiles"] and not shutil.which(compiler):
        return f"compile needs a C++ compiler, and there is no {compiler} on the PATH."
    trainer = BUILT_INS[arguments["trainer"]]
    for spec in arguments["envs"]:
        try:
            task_for(trainer, spec["env"], spec["vectorization"])
        except Exception as error:
            reason = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
            return f"{trainer.name} cannot train on env {literal(spec['env'])}. {reason}"
    return None
