"""Tells the envs that train from those that only evaluate, whose steps do not count.

An env evaluates if a function like ``evaluate_agent`` steps it, or if it is *late*: first stepped
after learning began, while its thread still has the env that it learned from. If only late envs
were stepped between two updates, they do train, and their steps are counted after all.
"""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
import re
import sys
import threading
import weakref
from types import FrameType

from . import state
from .returns import Episodes

WORKER_FLAG = "_autotune_env_worker"  # set on a process that a vector env starts


class _Interval(threading.local):
    """What has happened since this thread's last update."""

    def __init__(self) -> None:
        self.has_updated = self.has_counted = False
        self.late_steps: dict[Role, int] = {}


class Role:
    def __init__(self) -> None:
        self.is_worker = getattr(multiprocessing.current_process(), WORKER_FLAG, False)
        self.is_late: bool | None = None
        self.thread: int | None = None  # the thread in which its steps were counted
        self.restart()

    def restart(self) -> None:
        self.episodes = Episodes()
        self._may_be_evaluating = True

    def trains(self, steps: int) -> bool:
        # The stack is read at the start of an episode, and for as long as it says "evaluate".
        if self._may_be_evaluating:
            self._may_be_evaluating = _called_by_evaluation()
            if self._may_be_evaluating:
                return False
        if self.is_late is None:
            here = threading.get_ident()
            has_training_env = any(role.thread == here for role in list(by_id.values()))
            self.is_late = _interval.has_updated and has_training_env
            self.thread = None if self.is_late else here
        if self.is_late:
            _interval.late_steps[self] = _interval.late_steps.get(self, 0) + steps
            return False
        _interval.has_counted = True
        return True


_interval = _Interval()
by_id: dict[int, Role] = {}  # nothing may be stored on the script's objects


def new_role(env: object) -> Role:
    role = by_id[id(env)] = Role()
    with contextlib.suppress(TypeError):
        weakref.finalize(env, by_id.pop, id(env), None)
    return role


def note_update() -> None:
    if not _interval.has_counted:
        for role, steps in _interval.late_steps.items():
            role.is_late, role.thread = False, threading.get_ident()
            state.counters.add_steps(steps)
    _interval.has_updated, _interval.has_counted = True, False
    _interval.late_steps.clear()


def _called_by_evaluation() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals is not globals() and _names_evaluation(frame.f_code.co_name):
            return True
        frame = frame.f_back
    return False


@functools.lru_cache(maxsize=4096)
def _names_evaluation(function: str) -> bool:
    words = set(re.split("_+", function.lower()))
    return bool(words & {"eval", "evaluate", "evaluation"}) and not words & {"train", "and"}


def _reset_after_fork() -> None:
    by_id.clear()
    _interval.__init__()  # type: ignore[misc]
    vars(state.thread).clear()  # back to the defaults of its class


os.register_at_fork(after_in_child=_reset_after_fork)
