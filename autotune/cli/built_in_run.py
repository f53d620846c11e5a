"""A built-in trainer under ``autotune run``: it says how it goes, and its weights are saved."""

import ctypes
import importlib
import multiprocessing
import signal
import sys
import time
from pathlib import Path
from typing import Any

import torch

from autotune.attach.meter import Meter
from autotune.cli import INTERRUPTED, NOTHING_TO_RECOMMEND
from autotune.cli.console import complain

_LINE_EVERY_SEC = 5.0


class _Totals(ctypes.Structure):
    _fields_ = (
        ("steps", ctypes.c_int64),
        ("is_interrupted", ctypes.c_bool),
        ("line_at", ctypes.c_double),  # the clock at the last line; the rest is since then
        ("new_steps", ctypes.c_int64),
        ("episodes", ctypes.c_int64),
        ("return_sum", ctypes.c_double),
    )


class _Narrator(Meter):
    """Whichever actor or rank steps when a line is due prints it: a thread would not be safe
    beside the trainer's forks. The first Ctrl-C asks the trainer to return.
    """

    def __init__(self, steps: int | None, seed: int) -> None:
        super().__init__(steps, seed)
        context = multiprocessing.get_context("spawn")
        self._lock = context.Lock()
        self.totals: Any = context.RawValue(_Totals)
        signal.signal(signal.SIGINT, self._interrupt)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        signal.signal(signal.SIGINT, self._interrupt)  # a rank gets the terminal's Ctrl-C too

    @property
    def running(self) -> bool:
        return super().running and not self.totals.is_interrupted

    def step(self, steps: int = 1) -> None:
        super().step(steps)
        totals, now = self.totals, time.monotonic()
        with self._lock:
            totals.steps += steps
            totals.new_steps += steps
            totals.line_at = totals.line_at or now
            if now - totals.line_at >= _LINE_EVERY_SEC:
                self.print_line()

    def episode(self, episode_return: float) -> None:
        super().episode(episode_return)
        with self._lock:
            self.totals.episodes += 1
            self.totals.return_sum += episode_return

    def print_line(self) -> None:
        totals, now = self.totals, time.monotonic()
        if not totals.new_steps:
            return
        line = f"{totals.steps:,} steps, {totals.new_steps / (now - totals.line_at):,.0f} a second"
        if count := totals.episodes:
            line += f", return {totals.return_sum / count:,.1f} over {count:,} episode(s)"
        complain(line)
        totals.line_at, totals.new_steps, totals.episodes, totals.return_sum = now, 0, 0, 0.0

    def _interrupt(self, *_: object) -> None:
        self.totals.is_interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)


def real_run(order: dict[str, Any]) -> None:
    path = Path(order["weights"])
    try:
        path.parent.mkdir(parents=True)  # now, or hours of training could not be kept
    except OSError as error:
        complain(f"{path.parent}, for the weights, cannot be made: {error.strerror}.")
        sys.exit(NOTHING_TO_RECOMMEND)
    train = importlib.import_module(order["module"]).train
    meter = _Narrator(order["steps"], order["seed"])
    try:
        network = train(order["config"], meter)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    meter.print_line()
    torch.save({name: value.cpu() for name, value in network.state_dict().items()}, path)
    complain(f"Saved {path}")
    sys.exit(INTERRUPTED if meter.totals.is_interrupted else 0)
