"""Atari games, through ale-py's own vector env."""

from importlib import import_module
from typing import Any

import gymnasium as gym

from autotune.trainers.knobs import ATARI_STEP_FRAMES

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
