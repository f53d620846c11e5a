"""What the probe's parts share within one process."""

from __future__ import annotations

import json
import os
import sys
import threading
from time import perf_counter as perf_counter
from time import thread_time

from ..channel import TRIAL_VARIABLE, Channel
from ..tally import Tally


class ThreadState(threading.local):
    inside_env = False  # an env's method is running, so any that it calls is not the outermost
    building_vector = False
    last_event: float | None = None  # the end of the last env call or optimiser step
    first_forward: float | None = None  # since that event, where forward passes are watched
    has_env = False
    cpu_sec: float | None = None  # at the last optimiser step of a thread with no env


thread = ThreadState()
trial = json.loads(os.environ[TRIAL_VARIABLE])
tally = Tally(Channel(trial["folder"], by_meter=False))
working = True


def join_trial() -> None:
    """In a fork of a warm template, report to the trial that the environment now names."""
    trial.update(json.loads(os.environ[TRIAL_VARIABLE]))
    tally.outlet = Channel(trial["folder"], by_meter=False)


def close_update() -> None:
    """Account for the time from this thread's last event to an optimiser's step."""
    last, now = thread.last_event, perf_counter()
    thread.last_event = now
    if not thread.has_env:
        # A learner that others feed spends some of that time waiting, which takes no CPU.
        before, thread.cpu_sec = thread.cpu_sec, thread_time()
        if before is not None:
            tally.phase_sec["learn"] += thread.cpu_sec - before
    elif last is not None:
        batch_ready = thread.first_forward or last
        tally.phase_sec["replay"] += batch_ready - last
        tally.phase_sec["learn"] += now - batch_ready


def give_up(error: Exception) -> None:
    """Counts that may be wrong are worse than none. The script itself goes on."""
    global working
    if working:
        working = False
        sys.stderr.write(f"[autotune: the probe has stopped counting: {error!r}]\n")
