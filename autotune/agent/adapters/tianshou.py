"""Counts the steps of Tianshou's vector envs, which are not gymnasium's."""

from types import ModuleType

from ..probe.envs import watch_subclasses


def attach(module: ModuleType) -> None:
    watch_subclasses(module.BaseVectorEnv, is_vector=True)
