"""Finds a script's settings as it parses them, and notes how it then trains."""

from __future__ import annotations

from types import ModuleType

from . import parsers, training


def modules() -> set[str]:
    """Those after whose import ``attach`` must be called."""
    return {*parsers.WATCHERS, "torch"}


def attach(module: ModuleType) -> None:
    if module.__name__ == "torch":
        training.attach(module)
    else:
        parsers.WATCHERS[module.__name__](module)
