"""Overrides RLlib's config as the algorithm is built from it, or as it is handed to Tune."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from ..notes import call_site, is_inspecting, note, number
from .known import KNOWN_ARGUMENTS, RLLIB_CONFIG
from .values import given, parts


def attach(module: ModuleType) -> None:
    if module.__name__ == "ray.tune.tuner":
        _wrap(module.Tuner, "__init__")
    else:
        config = module.AlgorithmConfig
        _wrap(config, "build_algo" if hasattr(config, "build_algo") else "build")


def _wrap(owner: type, name: str) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def overridden(self: Any, *arguments: Any, **keywords: Any) -> Any:
        config = keywords.get("param_space", self)
        if hasattr(config, "update_from_dict"):
            _override(config)
        return original(self, *arguments, **keywords)

    setattr(owner, name, overridden)


def _override(config: Any) -> None:
    names = KNOWN_ARGUMENTS[RLLIB_CONFIG] if is_inspecting() else ()
    for key, value in {
        **dict.fromkeys(f"{RLLIB_CONFIG}.{name}" for name in names),
        **given(),
    }.items():
        call, name, _ = parts(key)
        if call != RLLIB_CONFIG or (value is None and not hasattr(config, name)):
            continue
        old = getattr(config, name)  # RLlib itself would accept a misspelt name
        note("argument", key=key, value=number(old), **call_site())
        if value is not None:
            config.update_from_dict({name: value})
