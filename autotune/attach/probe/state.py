"""What the probe's parts share within one process."""

from __future__ import annotations

import json
import os
import sys
import threading
from time import perf_counter as perf_counter

from ..channel import TRIAL_VARIABLE, Channel
from ..tally import Tally


class ThreadState(threading.local):
    inside_env = False  # an env's method is running, so any that it calls is not the outermost
    building_vector = False
    last_event: float | None = None  # the end of the last env call or optimiser step


thread = ThreadState()
tally = Tally(Channel(json.loads(os.environ[TRIAL_VARIABLE])["folder"], by_meter=False))
working = True


def close_phase(name: str) -> None:
    """Give ``name`` the time since this thread's last event."""
    now = perf_counter()
    if thread.last_event is not None:
        tally.phase_sec[name] += now - thread.last_event
    thread.last_event = now


def give_up(error: Exception) -> None:
    """Counts that may be wrong are worse than none. The script itself goes on."""
    global working
    if working:
        working = False
        sys.stderr.write(f"[autotune: the probe has stopped counting: {error!r}]\n")
