"""Counts the steps of PettingZoo's envs. An episode's return is the mean over its agents.

A step is one call of ``step``: a move of all agents in a parallel env, and of one in an AEC env.
"""

from __future__ import annotations

import weakref
from types import ModuleType
from typing import Any

from ..probe import steps
from ..probe.envs import watch_subclasses


class _Episode:
    def __init__(self, env: Any) -> None:
        core = env  # a wrapper is slow to forward an attribute
        while "agents" not in vars(core) and "env" in vars(core):
            core = core.env
        self.core = weakref.ref(core)
        self.agents = self.alive = max(len(getattr(core, "agents", ())), 1)


_episodes: dict[int, _Episode] = {}


def attach(module: ModuleType) -> None:
    watch_subclasses(module.ParallelEnv, False, {"step": book_parallel, "reset": book_reset})
    watch_subclasses(module.AECEnv, False, {"step": book_turn, "reset": book_reset})


def book_reset(env: Any, keywords: dict[str, Any], result: Any, start: float) -> None:
    _episodes[id(env)] = _Episode(env)
    steps.book_reset(env, keywords, result, start)


def book_parallel(env: Any, keywords: dict[str, Any], result: Any, start: float) -> None:
    episode = _episodes.get(id(env)) or _episodes.setdefault(id(env), _Episode(env))
    _book(env, episode, result[1], result[2:-1], start)


def book_turn(env: Any, keywords: dict[str, Any], result: Any, start: float) -> None:
    """An agent that is done takes one more step, with no action, which only removes it."""
    episode = _episodes.get(id(env)) or _episodes.setdefault(id(env), _Episode(env))
    core: Any = episode.core()
    before, episode.alive = episode.alive, len(core.agents)
    if episode.alive < before:
        steps.book_call(env, keywords, result, start)
    else:
        flags = (
            [core.terminations, core.truncations] if hasattr(core, "terminations") else [core.dones]
        )
        _book(env, episode, core.rewards, flags, start)


def _book(env: Any, episode: _Episode, rewards: Any, flags: Any, start: float) -> None:
    has_ended = all(any(by_agent[agent] for by_agent in flags) for agent in flags[0])
    reward = sum(rewards.values()) / episode.agents
    steps.book_step(env, {}, (None, reward, has_ended, {}), start)
