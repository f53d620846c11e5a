"""Counts the steps of PufferLib's native and vector envs, with a row for each agent."""

from __future__ import annotations

import weakref
from types import ModuleType
from typing import Any

from ..probe.envs import watch_subclasses
from ..probe.steps import book_call, book_reset, book_step


class _Batch:
    """Stands for the agents that a vector env returns together, while it steps the others."""


_batches: weakref.WeakKeyDictionary[Any, dict[int, _Batch]] = weakref.WeakKeyDictionary()


def attach(module: ModuleType) -> None:
    accounts = {"step": _book_step, "recv": _book_received, "reset": book_reset}
    accounts.update(send=book_call, async_reset=book_call)
    is_vector = module.__name__ == "pufferlib.vector"
    for name in ("Serial", "Multiprocessing") if is_vector else ("PufferEnv",):
        if hasattr(module, name):
            watch_subclasses(getattr(module, name), is_vector, accounts)


def _book_step(env: Any, keywords: dict[str, Any], result: Any, start: float) -> None:
    """Its infos are summaries, and not one for each row."""
    book_step(env, keywords, (*result[:4], {}), start)


def _book_received(env: Any, keywords: dict[str, Any], result: Any, start: float) -> None:
    agents = result[5]
    batch = _batches.setdefault(env, {}).setdefault(int(agents[0]), _Batch())
    # Rewards can be added up by row only if a batch always has the same agents.
    is_block = agents[-1] - agents[0] + 1 == len(agents)
    book_step(batch, keywords, (None, result[1] if is_block else None, *result[2:4], {}), start)
