"""Tells whether other threads or processes take steps, which may feed this one's updates."""

from __future__ import annotations

import contextlib
import os
import sys
from threading import get_ident

from . import state

_MARKER = "actor-"  # with a pid, the name of a file in the run's scratch folder

has_children = False  # this process has started some, besides a vector env's workers
_stepping_thread: int | None = None  # the last that was seen to take training steps


def note_training_step() -> None:
    global _stepping_thread
    if _stepping_thread is None:
        with contextlib.suppress(OSError):
            open(os.path.join(state.trial.folder, f"{_MARKER}{os.getpid()}"), "w").close()
    _stepping_thread = get_ident()


def are_in_other_threads() -> bool:
    return _stepping_thread not in (None, get_ident())


def are_elsewhere() -> bool:
    if are_in_other_threads() or has_children or "ray" in sys.modules:
        return True
    with contextlib.suppress(OSError):
        markers = (name for name in os.listdir(state.trial.folder) if name.startswith(_MARKER))
        return any(_is_another_live_process(int(name[len(_MARKER) :])) for name in markers)
    return False


def _is_another_live_process(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return pid != os.getpid()


def _reset_after_fork() -> None:
    global has_children, _stepping_thread
    has_children, _stepping_thread = False, None


os.register_at_fork(after_in_child=_reset_after_fork)
