"""Counts the steps of rl_games' vector envs, such as the one around Isaac Gym's tasks."""

from types import ModuleType

from ..probe.envs import watch_subclasses


def attach(module: ModuleType) -> None:
    # The envs on Ray's workers count their own steps.
    watch_subclasses(module.IVecEnv, is_vector=True, left_out=("RayVecEnv",))
