"""Quoted rates of trainers that are paced by the clock at 2,000 steps/s. Target: within 3%."""

import multiprocessing
import tempfile
import time
from collections.abc import Mapping
from itertools import count
from typing import Any

import autotune

RATE = 2_000
# Per cycle: calls of meter.step, steps per call, updates, and the share of time spent collecting.
SHAPES = {
    "an update every 4 steps": (1, 4, 1, 0.5),
    "rollouts of 0.7 s": (35, 40, 16, 0.2),
    "rollouts of 3 s": (1, 6_000, 32, 0.1),
    "a fast fill, then training": (1, 16, 1, 0.5),
}


def pace(meter: autotune.Meter, calls: int, steps: int, updates: int, share: float) -> None:
    start, period = time.monotonic(), calls * steps / RATE
    for cycle in count():
        for call in range(calls):
            sleep_until(start + period * (cycle + share * (call + 1) / calls))
            meter.step(steps)
        for update in range(updates):
            sleep_until(start + period * (cycle + share + (1 - share) * (update + 1) / updates))
            meter.update(32)
        if not meter.running:
            return


def sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.monotonic(), 0))


def half_an_actor(meter: autotune.Meter) -> None:
    start = time.monotonic()
    for call in count(1):
        sleep_until(start + call * 200 / (RATE / 2))
        meter.step(200)


def train(config: Mapping[str, Any], meter: autotune.Meter) -> None:
    shape = config["shape"]
    if shape == "a fast fill, then training":
        for _ in range(1_000):
            meter.step(100)
            time.sleep(0.002)
    if shape == "two actor processes":
        for _ in range(2):
            multiprocessing.Process(target=half_an_actor, args=(meter,), daemon=True).start()
            time.sleep(0.07)
        while meter.running:
            meter.update(32)
            time.sleep(0.01)
    else:
        pace(meter, *SHAPES[shape])


def main() -> None:
    for shape in (*SHAPES, "two actor processes"):
        with tempfile.TemporaryDirectory() as out:
            keys = {"space": {"shape": [shape]}, "baseline": {"shape": shape}}
            quoted = autotune.search(train, out=out, verify=False, **keys).trials.env_steps_per_sec[
                0
            ]
        print(f"{shape:<28} {quoted:8.1f} steps/s  {quoted / RATE - 1:+.2%}")


if __name__ == "__main__":
    main()
