"""Counts the steps of DeepMind's ``dm_env`` environments, as Acme, bsuite and dm_control use."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from ..probe import steps
from ..probe.envs import watch_subclasses

_FIRST, _LAST = 0, 2


def attach(module: ModuleType) -> None:
    watch_subclasses(module.Environment, False, {"step": book_time_step, "reset": steps.book_reset})


def book_time_step(env: Any, keywords: dict[str, Any], result: Any, start: float) -> None:
    """A step after the last one only resets the env."""
    kind = result.step_type
    if getattr(kind, "ndim", 0):
        steps.book_step(env, keywords, (None, result.reward, kind == _LAST, {}), start)
    elif kind == _FIRST:
        steps.book_reset(env, keywords, result, start)
    else:
        steps.book_step(env, keywords, (None, result.reward, bool(kind == _LAST), {}), start)
