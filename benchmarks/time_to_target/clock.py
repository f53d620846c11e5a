"""Times one training up to a target return, with none of autotune's measuring.

Each run is a fork of a process that has imported the libraries. It runs the unmodified script in
a scratch folder. The clock starts at the first env step.
"""

import gc
import importlib
import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
import time
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from returns import Returns, watch_gymnasium

# One that is not installed is skipped. The first optimiser would import torch._dynamo.
_PRELOADED = [
    "torch",
    "torch._dynamo",
    "torch.utils.tensorboard",
    "gymnasium.envs.classic_control",
    "gymnasium.envs.box2d",
    "gymnasium.envs.mujoco.inverted_pendulum_v5",
    "stable_baselines3",
    "sb3_contrib",
    "tyro",
    "autotune.trainers.ppo",
]
_STARTUP_TIMEOUT_SEC = 120
_LOG = "output.log"

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(_PRELOADED)


@dataclass(frozen=True)
class Training:
    """Either a script with its arguments, or a built-in trainer with its settings."""

    seed: int
    threads: int
    argv: tuple[str, ...] = ()
    built_in: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    ending: str  # reached, capped, ended (the script did, short of the target) or crashed
    seconds: float
    cpu_seconds: float  # far below `seconds` if the run had to share its core
    steps: int
    first_return: float | None  # None until there are enough episodes for a smoothed return
    best_return: float | None
    error: str | None = None

    @property
    def reached(self) -> bool:
        return self.ending == "reached"


def warm_up() -> None:
    """Returns once the libraries are imported, so that no run waits for that."""
    process = _forks.Process()
    process.start()
    process.join()


def time_to_target(training: Training, target: float, cap_sec: float) -> Run:
    receiver, sender = _forks.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as scratch, receiver:
        process = _forks.Process(target=_train, args=(training, target, cap_sec, scratch, sender))
        process.start()
        sender.close()
        try:
            if receiver.poll(cap_sec + _STARTUP_TIMEOUT_SEC):
                return receiver.recv()
            error = "It hung."
        except EOFError:
            error = Path(scratch, _LOG).read_text(errors="replace")[-500:]
        finally:
            process.kill()
            process.join()
    return Run("crashed", 0.0, 0.0, 0, None, None, error)


class _Stopwatch:
    """Ends the training process at the target or the cap, and sends its Run."""

    def __init__(self, target: float, cap_sec: float, sender: Connection) -> None:
        self._target, self._cap_sec, self._sender = target, cap_sec, sender
        self._means: list[float] = []
        self.returns = Returns(self._start, self._see)

    def _start(self) -> None:
        self._started, self._cpu_started = time.perf_counter(), time.process_time()
        signal.signal(signal.SIGALRM, lambda *_: self.stop("capped"))
        signal.setitimer(signal.ITIMER_REAL, self._cap_sec)

    def _see(self, mean: float) -> None:
        self._means.append(mean)
        if mean >= self._target:
            self.stop("reached")

    def stop(self, ending: str) -> NoReturn:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        seconds = time.perf_counter() - self._started
        cpu_seconds = time.process_time() - self._cpu_started
        first, best = next(iter(self._means), None), max(self._means, default=None)
        self._sender.send(Run(ending, seconds, cpu_seconds, self.returns.steps, first, best))
        os._exit(0)


def _train(
    training: Training, target: float, cap_sec: float, scratch: str, sender: Connection
) -> None:
    gc.freeze()  # or the first full collection would copy the imported libraries' pages
    os.chdir(scratch)
    log = os.open(_LOG, os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    importlib.import_module("torch").set_num_threads(training.threads)
    stopwatch = _Stopwatch(target, cap_sec, sender)
    watch_gymnasium(stopwatch.returns)
    if training.built_in:
        # A built-in needs a meter for its seed. Nothing reads what the meter counts.
        trainer = importlib.import_module(f"autotune.trainers.{training.built_in}")
        trainer.train(training.settings, trainer.Meter(None, training.seed))
    else:
        sys.argv = list(training.argv)
        sys.path.insert(0, os.path.dirname(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")
    if not stopwatch.returns.steps:
        raise RuntimeError("The script ended, and the clock saw no env step in its process.")
    stopwatch.stop("ended")
