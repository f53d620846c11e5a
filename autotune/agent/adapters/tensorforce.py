"""Counts the steps of Tensorforce's envs, and the updates that its agents say they have made.

An update lies under a ``tf.cond`` inside ``observe``, so the graph does not show when it runs.
"""

from __future__ import annotations

import functools
import weakref
from collections import Counter, deque
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..probe import state, steps, updates
from ..probe.envs import watch_subclasses
from ..probe.updates import call_counted

_MOST_EPISODES = 10_000


class _Episodes:
    """The lengths of an agent's latest episodes, since its batch may be given in episodes."""

    def __init__(self) -> None:
        self.under_way: Counter[int] = Counter()
        self.ended: deque[int] = deque(maxlen=_MOST_EPISODES)

    def observe(self, reward: Any = 0.0, terminal: Any = False, parallel: Any = 0) -> None:
        rows = zip(parallel, terminal) if hasattr(parallel, "__len__") else [(parallel, terminal)]
        for env, has_ended in rows:
            self.under_way[env] += 1
            if has_ended:
                self.ended.append(self.under_way.pop(env))

    def experience(self, states: Any, actions: Any, terminal: Any, *_: Any, **__: Any) -> None:
        self.observe(None, terminal, [-1] * len(terminal))


_episodes: weakref.WeakKeyDictionary[Any, _Episodes] = weakref.WeakKeyDictionary()


def attach(tensorforce: ModuleType) -> None:
    agent, remote = tensorforce.agents.TensorforceAgent, tensorforce.environments.RemoteEnvironment
    wrappers = {
        name: _counted(getattr(agent, name)) for name in ("observe", "experience", "update")
    }
    construct = agent.initialize

    @functools.wraps(construct)
    def initialize(self: Any) -> None:
        updates.note_optimiser(self.spec.get("learning_rate"))
        call_counted(construct, self)

    for name, wrapper in {**wrappers, "initialize": initialize}.items():
        setattr(agent, name, wrapper)
    accounts = {"execute": book_execute, "reset": steps.book_reset}
    # A remote env's steps are counted in the process that takes them.
    watch_subclasses(tensorforce.Environment, False, accounts, without=remote)


def book_execute(env: Any, keywords: dict[str, Any], result: Any, start: float) -> None:
    """A vectorised env also returns the indices of its rows that go on."""
    terminal, reward = result[-2:]
    terminal = terminal > 0 if getattr(terminal, "ndim", 0) else bool(terminal)
    steps.book_step(env, keywords, (None, reward, terminal, {}), start)


def _counted(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def counted(agent: Any, *arguments: Any, **keywords: Any) -> Any:
        before = agent.updates
        result = call_counted(method, agent, *arguments, **keywords)
        try:
            episodes = _episodes.get(agent) or _episodes.setdefault(agent, _Episodes())
            if note := getattr(episodes, method.__name__, None):
                note(*arguments, **keywords)
            if agent.updates != before:
                updates.book_steps(id(agent), _samples(agent, episodes), agent.updates - before)
        except Exception as error:
            state.give_up(error)
        return result

    return counted


def _samples(agent: Any, episodes: _Episodes) -> int:
    """The samples in all optimiser steps of one update, or 0 if a schedule sets the batch size."""
    spec = agent.spec
    update = spec.get("update")
    batch: Any = (
        update.get("batch_size") if isinstance(update, dict) else spec.get("batch_size", update)
    )
    passes, part = spec.get("multi_step") or 1, spec.get("subsampling_fraction") or 1.0
    if not all(isinstance(setting, (int, float)) for setting in (batch, passes, part)):
        return 0
    if agent.model.update_unit == "episodes":
        batch = sum(list(episodes.ended)[-batch:])
    return round(passes * (part if isinstance(part, int) and part > 1 else part * batch))
