"""The overrides that change how envs are put together, rather than an argument."""

from __future__ import annotations

import contextlib
import inspect
from importlib import import_module
from typing import Any

from ..notes import call_site, note
from .known import CLASS, IN_PROCESS
from .values import given

_IDLE = {("render_mode", "None"), ("render_mode", "'rgb_array'")}


def watch(call: str, module: Any, name: str) -> None:
    """Makes the class's constructor return its counterpart, if an override names that."""
    original, key = getattr(module, name), f"{call}.{CLASS}"

    def __new__(cls: type, *arguments: Any, **keywords: Any) -> Any:
        makers = arguments[0] if arguments else keywords.get("env_fns")
        if cls is not original or not isinstance(makers, (list, tuple)):
            return object.__new__(cls)
        chosen = given().get(key) or name
        note("argument", key=key, value=name, **call_site())
        # SB3 puts any lone env into a DummyVecEnv, and evaluation often has one.
        if chosen == name or (len(makers) == 1 and name in IN_PROCESS):
            return object.__new__(cls)
        other = getattr(module, chosen)
        taken = inspect.signature(other.__init__).parameters
        return other(makers, **{k: v for k, v in keywords.items() if k in taken and k != "env_fns"})

    original.__new__ = staticmethod(__new__)


def plain_env_id(env: Any) -> str | None:
    """The id from which ``gymnasium.make`` would make this very env. None if there is none.

    A render mode that only draws when it is asked to makes no difference to training.
    """
    if isinstance(env, str):
        return env
    gymnasium = import_module("gymnasium")
    if type(env).__name__ == "Monitor" and env.results_writer is None:
        env = env.env
    spec = env.spec if isinstance(env, gymnasium.Env) else None
    usual = gymnasium.registry.get(spec.id) if spec else None
    if spec is None or usual is None:
        return None
    own, theirs = (
        (
            {name: value for name, value in one.kwargs.items() if (name, repr(value)) not in _IDLE},
            one.max_episode_steps,
            getattr(one, "additional_wrappers", None),
        )
        for one in (spec, usual)
    )
    if repr(own) != repr(theirs):
        return None
    with contextlib.closing(
        gymnasium.make(spec.id)
    ) as fresh:  # the script may have changed its own
        changed = _constants(fresh).items() - _constants(env).items()
    return None if changed else str(spec.id)


def _constants(env: Any) -> dict[str, Any]:
    attributes = vars(env.unwrapped).items()
    plain = ((name, own) for name, own in attributes if isinstance(own, (int, float, str)))
    return {name: own for name, own in plain if not name.startswith("_")}


def copies(env_id: str, count: int) -> Any:
    return import_module("stable_baselines3.common.env_util").make_vec_env(env_id, n_envs=count)
