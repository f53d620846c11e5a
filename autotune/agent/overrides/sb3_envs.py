"""Gives an SB3 agent more envs, while its task and its callbacks stay as the script made them."""

from __future__ import annotations

import contextlib
import copy
import functools
import weakref
from importlib import import_module
from types import FunctionType, MethodType
from typing import Any

from ..inspection.replay import layers, plays_alike

# These hold nothing that the script could need from its one env, such as running statistics.
_PLAIN_WRAPPERS = ("Monitor", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker")
_FUNCTIONS = (FunctionType, MethodType, functools.partial)
# By the innermost vector env of an override: the count of envs that the script asked for.
_asked: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def can_be_copied(env: Any) -> bool:
    """True for an id, and for an env whose copy is seen to play as it does."""
    if isinstance(env, str):
        return True
    if not isinstance(env, import_module("gymnasium").Env) or env.unwrapped.spec is None:
        return False
    *wrappers, inner = layers(env)
    if inner.render_mode == "human" or any(
        type(w).__name__ not in _PLAIN_WRAPPERS for w in wrappers
    ):
        return False
    # A function that the script has set on its env would go on using that env, and not the copy.
    if any(isinstance(value, _FUNCTIONS) for up in layers(env) for value in vars(up).values()):
        return False
    try:
        return plays_alike(env, _copy_of(env))
    except Exception:
        return False


def copies(env: Any, count: int) -> Any:
    """A vector env. The script's own env is the first of its envs."""
    common = "stable_baselines3.common"
    if isinstance(env, str):
        envs = import_module(f"{common}.env_util").make_vec_env(env, n_envs=count)
    else:
        monitor = import_module(f"{common}.monitor").Monitor
        singles = [env, *(_copy_of(env, number) for number in range(1, count))]
        if not any(isinstance(layer, monitor) for layer in layers(env)):
            singles = list(map(monitor, singles))
        makers = [functools.partial(lambda single: single, single) for single in singles]
        envs = import_module(f"{common}.vec_env").DummyVecEnv(makers)
    keep_callback_rate(envs, asked=1)
    return envs


def _copy_of(env: Any, number: int = 1) -> Any:
    writers = (vars(layer).get("results_writer") for layer in layers(env))
    shared = {id(writer): writer for writer in writers if writer}  # all log to the one file
    twin = copy.deepcopy(env, dict(shared))
    original, inner = env.unwrapped, twin.unwrapped
    if isinstance(original, import_module("gymnasium.utils").EzPickle):
        # Such an env is copied by calling its constructor, which loses what the script changed.
        memo = {id(original): inner}
        for name, value in vars(original).items():
            with contextlib.suppress(Exception):  # a handle of the simulator stays the copy's own
                vars(inner)[name] = copy.deepcopy(value, with_value := dict(memo))
                memo = with_value
    # A seed of the agent replaces this one. Without that, the copies must still differ.
    inner.np_random = import_module("numpy").random.default_rng([_seed_of(original), number])
    return twin


def _seed_of(env: Any) -> int:
    return int(copy.deepcopy(env.np_random).integers(2**63))


def keep_callback_rate(envs: Any, asked: int) -> None:
    """Callbacks count calls, and so would save and evaluate ever more rarely as envs are added."""
    _patch_agents()
    _asked[envs.unwrapped] = asked


@functools.lru_cache(maxsize=None)
def _patch_agents() -> None:
    agent = import_module("stable_baselines3.common.base_class").BaseAlgorithm
    init_callback = agent._init_callback

    @functools.wraps(init_callback)
    def with_rate_kept(self: Any, given: Any, progress_bar: bool = False) -> Any:
        callback = init_callback(self, given, progress_bar)
        asked = _asked.get(self.env.unwrapped, self.n_envs)
        if given is None or asked >= self.n_envs:
            return callback
        _keep_episode_totals(callback, asked)
        return _InGroups(callback, self, asked)

    agent._init_callback = with_rate_kept


def _keep_episode_totals(callback: Any, asked: int) -> None:
    """StopTrainingOnMaxEpisodes plays its number of episodes in each env."""
    if hasattr(callback, "_total_max_episodes"):
        callback._total_max_episodes = callback.max_episodes * asked
    for inner in filter(
        None, getattr(callback, "callbacks", [getattr(callback, "callback", None)])
    ):
        _keep_episode_totals(inner, asked)


class _InGroups:
    """Calls a callback once for each group of envs, as if the groups had stepped in turn."""

    def __init__(self, callback: Any, agent: Any, size: int) -> None:
        self.callback, self._agent, self._size = callback, agent, size
        self._rows: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.callback, name)

    def update_locals(self, names: dict[str, Any]) -> None:
        self.callback.update_locals(names)
        count = self._agent.n_envs
        self._rows = {
            name: value
            for name, value in names.items()
            if (isinstance(value, (list, tuple)) and len(value) == count)
            or tuple(getattr(value, "shape", ()))[:1] == (count,)
        }

    def on_step(self) -> bool:
        agent, size, goes_on = self._agent, self._size, True
        count, total = agent.n_envs, agent.num_timesteps
        try:
            for start in range(0, count, size):
                agent.num_timesteps = total - max(count - start - size, 0)
                group = {name: rows[start : start + size] for name, rows in self._rows.items()}
                self.callback.update_locals(group)
                if not (goes_on := self.callback.on_step()):
                    break
        finally:
            agent.num_timesteps = total
        return bool(goes_on)
