"""Counts the steps of envpool's vector envs."""

from types import ModuleType

from ..probe.envs import watch_subclasses


def attach(module: ModuleType) -> None:
    watch_subclasses(module.EnvPoolMixin, is_vector=True)
