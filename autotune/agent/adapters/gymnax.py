"""Marks the steps of gymnax's envs, which run inside compiled functions."""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

from ..probe import roles
from ..tracing import marks, pending
from ..tracing.marks import EVALUATION, TRAINING
from ..tracing.results import Done


def attach(module: ModuleType) -> None:
    step = module.Environment.step

    @functools.wraps(step)
    def marked_step(*arguments: Any, **keywords: Any) -> Any:
        observation, env_state, reward, *flags, info = step(*arguments, **keywords)
        done = flags[0] | flags[1] if len(flags) > 1 else flags[0]
        role = EVALUATION if roles.is_named_for_evaluation(sys._getframe()) else TRAINING
        if marks.thread.is_tracing:
            reward = marks.with_step(reward, done, role)
        else:  # it is called from Python, perhaps under vmap
            pending.add_returned(0, 0, Done({}, {role: (reward[None], done[None])}))
        return observation, env_state, reward, *flags, info

    module.Environment.step = marked_step
