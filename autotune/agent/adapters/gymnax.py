"""Marks the steps of gymnax's envs, which run inside compiled functions."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from ..tracing import marks


def attach(module: ModuleType) -> None:
    step = module.Environment.step

    @functools.wraps(step)
    def marked_step(*arguments: Any, **keywords: Any) -> Any:
        observation, env_state, reward, *flags, info = step(*arguments, **keywords)
        return observation, env_state, marks.with_step(reward, flags), *flags, info

    module.Environment.step = marked_step
