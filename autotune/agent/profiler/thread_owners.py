"""Tells which library started a thread, by when it appeared. Old TensorFlow names none of them."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

REVERB, DATASET, TENSORFLOW = "Reverb's", "the dataset's", "TensorFlow's pools"

_owners: dict[int, str] = {}  # by the system's id of the thread; empty if the owner is unknown
_later_owner = ""


def starts_threads(function: Callable[..., Any], owner: str, lazily: bool = False) -> Any:
    """Wraps a function. With ``lazily``, it also owns the unclaimed threads that appear later."""

    @functools.wraps(function)
    def starting(*arguments: Any, **keywords: Any) -> Any:
        global _later_owner
        _claim(_later_owner)
        try:
            return function(*arguments, **keywords)
        finally:
            _claim(owner)
            _later_owner = owner if lazily else _later_owner

    return starting


def owners() -> list[tuple[int, str]]:
    if _owners:
        _claim(_later_owner)
    return [(thread, owner) for thread, owner in list(_owners.items()) if owner]


def _claim(owner: str) -> None:
    alive = set(map(int, os.listdir("/proc/self/task"))) if os.path.isdir("/proc/self") else set()
    for thread in alive - _owners.keys():
        _owners[thread] = owner
    for thread in _owners.keys() - alive:
        _owners.pop(thread, None)
