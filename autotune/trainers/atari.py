"""Atari games, through ale-py's own vector env."""

from importlib import import_module
from typing import Any

import gymnasium as gym

# ale-py's seeds are signed 32-bit ints, and its envs take consecutive ones.
SEED_LIMIT = 2**30


def make_atari(env_id: str, count: int, threads: int) -> gym.vector.VectorEnv[Any, Any, Any]:
    """Stacks of 4 grey 84x84 frames, 4 emulator frames to a step, and the game's own rewards."""
    try:
        import_module("ale_py")  # registers the games
    except ModuleNotFoundError as error:
        if error.name != "ale_py":
            raise
        raise ModuleNotFoundError(
            f'{env_id} needs ale-py. Install it with: pip install ".[atari]"', name="ale_py"
        ) from None
    return gym.make_vec(
        env_id, count, "vector_entry_point", num_threads=min(threads, count), reward_clipping=False
    )
