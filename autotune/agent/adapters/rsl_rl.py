"""Counts the steps of the env that an rsl_rl runner is given.

Genesis's and legged_gym's envs have rsl_rl's interface, but no base class to know them by.
"""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from ..probe import state
from ..probe.envs import watch_class
from ..probe.steps import book_reset, book_step


def attach(module: ModuleType) -> None:
    runner = module.OnPolicyRunner
    own_init = runner.__init__

    @functools.wraps(own_init)
    def watched_init(self: Any, env: Any, *arguments: Any, **keywords: Any) -> None:
        try:
            watch_class(type(env), {"step": _book_step, "reset": book_reset})
        except Exception as error:
            state.give_up(error)
        own_init(self, env, *arguments, **keywords)

    runner.__init__ = watched_init


def _book_step(env: Any, keywords: dict[str, Any], result: Any, start: float) -> None:
    """Before rsl_rl 2, the critic's observations came second."""
    book_step(env, keywords, (None, result[-3], result[-2], {}), start)
