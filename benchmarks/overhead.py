"""What the meter and the sensors cost the built-in DQN on one CartPole.

A shared machine's speed wanders by far more than that, so two whole runs cannot show it. Instead
the DQN runs as a real trial, in short slices that alternate between the real meter with the tuner
watching, and a meter that does nothing with the tuner suspended.
"""

import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

import autotune

SLICE_SEC = 0.25
PAIRS = 200
# SIGSTOP would pause the trial too. This tuner sleeps from each SIGUSR1 to the next SIGUSR2.
TUNER = """
import runpy, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
signal.signal(signal.SIGUSR1, lambda *_: signal.sigwait([signal.SIGUSR2]))
runpy.run_module("autotune", run_name="__main__")
"""


class Alternating:
    """Stands between the DQN and its meter, and counts steps per slice."""

    def __init__(self, meter: autotune.Meter, tuner: psutil.Process) -> None:
        self.seed, self.speed_trial = meter.seed, True
        self._meter, self._tuner = meter, tuner
        self._counters = meter._counters  # the order of episodes is kept in every slice
        pairs = (random.Random(pair).sample([True, False], 2) for pair in range(PAIRS))
        self._plan = [watched for pair in pairs for watched in pair]
        self.rates: dict[bool, list[float]] = {True: [], False: []}
        self._steps, self._start, self._watched = 0, 0.0, True
        self._switch(True)

    def step(self, steps: int) -> None:
        self._steps += steps
        if self._watched:
            self._meter.step(steps)

    @property
    def running(self) -> bool:
        now = time.monotonic()
        if now - self._start >= SLICE_SEC:
            if self._start:
                self.rates[self._watched].append(self._steps / (now - self._start))
            if not self._plan:
                return False
            self._switch(self._plan.pop())
            self._steps, self._start = 0, time.monotonic()
        return self._meter.running if self._watched else True

    def _switch(self, watched: bool) -> None:
        meter, nothing = self._meter, contextlib.nullcontext()
        if watched != self._watched:
            self._tuner.send_signal(signal.SIGUSR2 if watched else signal.SIGUSR1)
        self._watched = watched
        self.phase = meter.phase if watched else lambda name: nothing
        self.update = meter.update if watched else lambda samples: None
        self.episode = meter.episode if watched else lambda episode_return: None


def train(config: Mapping[str, Any], meter: autotune.Meter) -> None:
    from autotune.trainers import dqn

    tuner = psutil.Process(os.getppid()).parent()  # above the reaper
    alternating = Alternating(meter, tuner)
    try:
        dqn.train({"num_gpus": 0, "num_threads": config["num_threads"]}, alternating)
    finally:
        tuner.send_signal(signal.SIGUSR2)
    Path(config["rates"]).write_text(json.dumps(list(alternating.rates.values())))
    tuner.terminate()  # or it would run the trainer again


def main() -> None:
    for threads in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            rates, space = Path(folder, "rates.json"), Path(folder, "space.json")
            keys = {
                "trainer": f"{Path(__file__).resolve()}:train",
                "fixed": {"rates": str(rates)},
                "isolate": False,
                "space": {"num_threads": [threads]},
                "baseline": {"num_threads": threads},
                "measure": {"duration": "1h"},  # the trainer ends the search before that
            }
            space.write_text(json.dumps(keys))
            command = [
                sys.executable,
                "-c",
                TUNER,
                "search",
                space,
                "--no-verify",
                "--out",
                f"{folder}/out",
            ]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if not rates.exists():
                sys.exit(done.stderr)
            watched, bare = json.loads(rates.read_text())
        costs = [1 - with_ / without for with_, without in zip(watched, bare, strict=True)]
        draws = [statistics.median(random.Random(n).choices(costs, k=PAIRS)) for n in range(1000)]
        low, *_, high = statistics.quantiles(draws, n=40)
        print(
            f"num_threads {threads}, {statistics.median(bare):,.0f} steps/s: median cost "
            f"{statistics.median(costs):.2%} (95% interval {low:.2%} to {high:.2%})"
        )


if __name__ == "__main__":
    main()
