"""Counts the steps of gymnasium's envs, and of gym's, which have the same base classes."""

from types import ModuleType

from ..probe.envs import watch_subclasses


def attach(module: ModuleType) -> None:
    if module.__name__.endswith(".core"):
        watch_subclasses(module.Env, is_vector=False)
    else:
        watch_subclasses(module.VectorEnv, is_vector=True)
