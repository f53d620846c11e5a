"""Counts the steps of each library's envs."""

from __future__ import annotations

import functools
import weakref
from types import ModuleType
from typing import Any

from ..probe import state
from ..probe.envs import watch_class, watch_subclasses
from ..probe.steps import book_call, book_reset, book_step


def attach_gymnasium(module: ModuleType) -> None:
    """Also for gym, which has the same base classes."""
    if module.__name__.endswith(".core"):
        watch_subclasses(module.Env, is_vector=False)
    else:
        watch_subclasses(module.VectorEnv, is_vector=True)


def attach_envpool(module: ModuleType) -> None:
    watch_subclasses(module.EnvPoolMixin, is_vector=True)


def attach_stable_baselines3(module: ModuleType) -> None:
    watch_subclasses(module.VecEnv, is_vector=True)


def attach_tianshou(module: ModuleType) -> None:
    """Its vector envs are not gymnasium's."""
    watch_subclasses(module.BaseVectorEnv, is_vector=True)


def attach_rl_games(module: ModuleType) -> None:
    """Its vector envs wrap Isaac Gym's tasks. The envs on Ray's workers count themselves."""
    watch_subclasses(module.IVecEnv, is_vector=True, left_out=("RayVecEnv",))


def attach_rsl_rl(module: ModuleType) -> None:
    """Watches the env that a runner is given.

    Genesis's and legged_gym's envs have rsl_rl's interface, but no base class to know them by.
    """
    runner = module.OnPolicyRunner
    construct = runner.__init__

    @functools.wraps(construct)
    def watched_init(self: Any, env: Any, *arguments: Any, **keywords: Any) -> None:
        try:
            watch_class(type(env), {"step": _book_rsl_rl_step, "reset": book_reset})
        except Exception as error:
            state.give_up(error)
        construct(self, env, *arguments, **keywords)

    runner.__init__ = watched_init


def _book_rsl_rl_step(env: Any, keywords: dict[str, Any], result: Any, start: float) -> None:
    """Before rsl_rl 2, the critic's observations came second."""
    book_step(env, keywords, (None, result[-3], result[-2], {}), start)


# Counts the steps of DeepMind's dm_env environments, as Acme, bsuite and dm_control use.

_FIRST, _LAST = 0, 2


def attach_dm_env(module: ModuleType) -> None:
    watch_subclasses(module.Environment, False, {"step": _book_time_step, "reset": book_reset})


def _book_time_step(env: Any, keywords: dict[str, Any], result: Any, start: float) -> None:
    """A step after the last one only resets the env."""
    kind = result.step_type
    if getattr(kind, "ndim", 0):
        book_step(env, keywords, (None, result.reward, kind == _LAST, {}), start)
    elif kind == _FIRST:
        book_reset(env, keywords, result, start)
    else:
        book_step(env, keywords, (None, result.reward, bool(kind == _LAST), {}), start)


# Counts the steps of PettingZoo's envs. An episode's return is the mean over its agents.
# A step is one call of step: a move of all agents in a parallel env, and of one in an AEC env.


class _Episode:
    def __init__(self, env: Any) -> None:
        core = env  # a wrapper is slow to forward an attribute
        while "agents" not in vars(core) and "env" in vars(core):
            core = core.env
        self.core = weakref.ref(core)
        self.agents = self.alive = max(len(getattr(core, "agents", ())), 1)


_episodes: dict[int, _Episode] = {}


def attach_pettingzoo(module: ModuleType) -> None:
    watch_subclasses(
        module.ParallelEnv, False, {"step": _book_parallel, "reset": _book_agents_reset}
    )
    watch_subclasses(module.AECEnv, False, {"step": _book_turn, "reset": _book_agents_reset})


def _book_agents_reset(env: Any, keywords: dict[str, Any], result: Any, start: float) -> None:
    _episodes[id(env)] = _Episode(env)
    book_reset(env, keywords, result, start)


def _book_parallel(env: Any, keywords: dict[str, Any], result: Any, start: float) -> None:
    episode = _episodes.get(id(env)) or _episodes.setdefault(id(env), _Episode(env))
    _book_agents(env, episode, result[1], result[2:-1], start)


def _book_turn(env: Any, keywords: dict[str, Any], result: Any, start: float) -> None:
    """An agent that is done takes one more step, with no action, which only removes it."""
    episode = _episodes.get(id(env)) or _episodes.setdefault(id(env), _Episode(env))
    core: Any = episode.core()
    before, episode.alive = episode.alive, len(core.agents)
    if episode.alive < before:
        book_call(env, keywords, result, start)
    else:
        flags = (
            [core.terminations, core.truncations] if hasattr(core, "terminations") else [core.dones]
        )
        _book_agents(env, episode, core.rewards, flags, start)


def _book_agents(env: Any, episode: _Episode, rewards: Any, flags: Any, start: float) -> None:
    has_ended = all(any(by_agent[agent] for by_agent in flags) for agent in flags[0])
    reward = sum(rewards.values()) / episode.agents
    book_step(env, {}, (None, reward, has_ended, {}), start)


# Counts the steps of PufferLib's native and vector envs, with a row for each agent.


class _Batch:
    """Stands for the agents that a vector env returns together, while it steps the others."""


_batches: weakref.WeakKeyDictionary[Any, dict[int, _Batch]] = weakref.WeakKeyDictionary()


def attach_pufferlib(module: ModuleType) -> None:
    accounts = {"step": _book_puffer_step, "recv": _book_received, "reset": book_reset}
    accounts.update(send=book_call, async_reset=book_call)
    is_vector = module.__name__ == "pufferlib.vector"
    for name in ("Serial", "Multiprocessing") if is_vector else ("PufferEnv",):
        if hasattr(module, name):
            watch_subclasses(getattr(module, name), is_vector, accounts)


def _book_puffer_step(env: Any, keywords: dict[str, Any], result: Any, start: float) -> None:
    """Its infos are summaries, and not one for each row."""
    book_step(env, keywords, (*result[:4], {}), start)


def _book_received(env: Any, keywords: dict[str, Any], result: Any, start: float) -> None:
    agents = result[5]
    batch = _batches.setdefault(env, {}).setdefault(int(agents[0]), _Batch())
    # Rewards can be added up by row only if a batch always has the same agents.
    is_block = agents[-1] - agents[0] + 1 == len(agents)
    book_step(batch, keywords, (None, result[1] if is_block else None, *result[2:4], {}), start)
