"""The trainer's end of the private channel to the search that launched it.

The search names a folder in the environment. Every process of the trainer writes its totals to
the FIFO in it, one JSON line at a time, and the search asks for an end by creating a file.
"""

from __future__ import annotations

import functools
import json
import math
import os
import sys

from .imports import note_imports
from .tally import PHASES, Tally

TRIAL_VARIABLE = "AUTOTUNE_TRIAL"
READINGS_FIFO = "readings"
STOP_FILE = "stop"

_STOP_POLL_SEC = 0.01

_LINE = (
    '{"source":"%s","time":%.6f,"steps":%d,"updates":%d,"samples":%d,"phase_sec":{'
    + ",".join(f'"{name}":%.6f' for name in PHASES)
    + '},"episodes":%d,"return_sum":%.12e,"mark":%d,"ranked":%d,"polls":%d,"by_meter":%d,'
    + '"acts":[%d,%d,%.6f],"lags":[%d,%.12e]}\n'
)


def invitation(folder: str, seed: int, speed_trial: bool, closely: bool = False) -> str:
    """The value of ``TRIAL_VARIABLE`` that attaches a process and its children to a trial.

    ``closely`` has the probe watch forward passes too, at some cost.
    """
    trial = {"folder": folder, "seed": seed, "speed_trial": speed_trial, "closely": closely}
    return json.dumps(trial)


class Channel:
    def __init__(self, folder: str, by_meter: bool = True) -> None:
        self._folder, self._by_meter = folder, by_meter
        self._fifo = os.path.join(folder, READINGS_FIFO)
        self._stop_file = os.path.join(folder, STOP_FILE)
        self._stopped = self._polled = False
        self._next_poll = float("-inf")
        self.after_fork()

    def before_fork(self) -> None:
        pass

    def after_fork(self) -> None:
        self._source = os.urandom(6).hex()  # pids are reused
        self._ranked = False
        self._stage = (False, False)

    def publish(self, tally: Tally, now: float, mark: bool) -> None:
        stage = (tally.steps > 0, tally.updates > 0)
        if stage != self._stage:  # trainers import as they set up, and at their first update
            self._stage = stage
            note_imports(self._folder)
        self._ranked = self._ranked or _is_one_of_several_ranks()
        # By hand: with its code out of the CPU's cache, json.dumps took most of a publication.
        phase_sec, return_sum = tally.phase_sec, tally.return_sum
        line = _LINE % (
            *(self._source, now, tally.steps, tally.updates, tally.samples),
            *phase_sec.values(),
            *(tally.episodes, return_sum if math.isfinite(return_sum) else 0.0),
            *(mark, self._ranked, self._polled, self._by_meter),
            *tally.acts,
            *tally.lags,
        )
        # A line is shorter than PIPE_BUF, so it arrives whole. One that finds the pipe full is
        # dropped, which loses nothing, since the next has the totals. The FIFO is opened each
        # time because trainers that daemonise close every descriptor.
        try:
            descriptor = os.open(self._fifo, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(descriptor, line.encode())
            finally:
                os.close(descriptor)
        except OSError:
            pass

    def is_over(self, tally: Tally, now: float) -> bool:
        if now >= self._next_poll and not self._stopped:
            self._polled = True
            self._next_poll = now + _STOP_POLL_SEC
            self._stopped = os.path.exists(self._stop_file) or not os.path.exists(self._fifo)
        return self._stopped


@functools.cache
def trial_tally(folder: str) -> Tally:
    """This process's one tally for a trial, however many meters it makes or is sent."""
    tally = Tally(Channel(folder))
    tally.flush()  # from now on the search listens to meters alone
    probe = sys.modules.get("_autotune_attach.probe.state")
    if probe is not None:
        probe.working = False  # type: ignore[attr-defined]
    return tally


def _is_one_of_several_ranks() -> bool:
    is_initialized = getattr(sys.modules.get("torch.distributed"), "is_initialized", None)
    if is_initialized is not None and is_initialized():
        return True
    return "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
