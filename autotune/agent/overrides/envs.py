"""The overrides that change how many envs there are, and in which processes they run."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import linecache
import os
import random
import re
import sys
import weakref
from collections.abc import Callable
from importlib import import_module
from types import FunctionType, MethodType
from typing import Any

from ..inspection.replay import layers, plays_alike
from ..notes import call_site, note, user_files
from .known import CLASS, IN_PROCESS, given

# Gives an SB3 agent more envs, while its task and its callbacks stay as the script made them.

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


# The override that builds a vector env as its counterpart, in this process or in others.

# As in envs.envs[0]. A vector env with subprocesses has no such list.
_READS_ENVS = re.compile(r"\w(?<!\bself)\.envs(\[|:|\)|\s+if\b|\])")


def watch_vector_env(call: str, module: Any, name: str) -> None:
    """Makes the class's constructor return its counterpart, if an override names that."""
    original, key = getattr(module, name), f"{call}.{CLASS}"

    def __new__(cls: type, *arguments: Any, **keywords: Any) -> Any:
        makers = arguments[0] if arguments else keywords.get("env_fns")
        if cls is not original or not isinstance(makers, (list, tuple)):
            return object.__new__(cls)
        if name in IN_PROCESS and _script_reads_envs():
            return object.__new__(cls)
        chosen = given().get(key) or name
        note("argument", key=key, value=name, **call_site())
        # SB3 puts any lone env into a DummyVecEnv, and evaluation often has one.
        if chosen == name or (len(makers) == 1 and name in IN_PROCESS):
            return object.__new__(cls)
        if name in IN_PROCESS:
            makers = [functools.partial(_with_own_seed, m, os.getpid(), _seed()) for m in makers]
        other = getattr(module, chosen)
        taken = inspect.signature(other.__init__).parameters
        return other(makers, **{k: v for k, v in keywords.items() if k in taken and k != "env_fns"})

    original.__new__ = staticmethod(__new__)


def _script_reads_envs() -> bool:
    lines = (line for file in user_files() for line in linecache.getlines(file))
    return any(_READS_ENVS.search(line.partition("#")[0]) for line in lines)


def _seed() -> int:
    """It follows from the script's own seed, if that has one."""
    import numpy

    return int(numpy.random.randint(2**31))


def _with_own_seed(make: Callable[[], Any], parent: int, seed: int) -> Any:
    """Forked workers would all draw the same numbers from their copies of the global generators."""
    if os.getpid() == parent:  # gymnasium makes one env here, to see its spaces
        return make()
    _seed_globals(seed)
    env = make()
    _seed_globals(seed + 1)  # the maker may have given every worker the same seed
    return env


def _seed_globals(seed: int) -> None:
    import numpy

    random.seed(seed)
    numpy.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
