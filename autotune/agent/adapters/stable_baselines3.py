"""Counts the steps of Stable-Baselines3's vector envs."""

from types import ModuleType

from ..probe.envs import watch_subclasses


def attach(module: ModuleType) -> None:
    watch_subclasses(module.VecEnv, is_vector=True)
