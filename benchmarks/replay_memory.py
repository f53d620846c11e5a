"""The RAM of a Pong buffer of 10^6 stacks, projected from a real fill. Target: 2 GB or less.

For each compression, a fresh process trains the built-in DQN on Pong with that buffer. The growth
of its RSS from step 5,000 to step 45,000 is scaled to the whole buffer, and added to what the
empty buffer takes. It trains rarely, so that the fill is quick, but each update frees and takes
memory as usual. Unpacking is timed on batches from the same buffer.
"""

import multiprocessing
import time
from typing import Any

import numpy as np
import psutil

import autotune
from autotune.trainers import dqn

CAPACITY, FROM_STEP, TO_STEP = 10**6, 5_000, 45_000
CONFIG = {"env": "ALE/Pong-v5", "buffer_size": CAPACITY, "num_envs": 8, "update_every": 256}


def rss() -> int:
    return psutil.Process().memory_info().rss


class Weighing(autotune.Meter):
    def __init__(self) -> None:
        super().__init__(TO_STEP)
        self.steps, self.weighings = 0, []

    def step(self, steps: int = 1) -> None:
        super().step(steps)
        self.steps += steps
        if self.steps >= FROM_STEP:
            self.weighings.append((self.steps, rss()))


def fill(compression: str) -> str:
    made: list[Any] = []

    class Weighed(dqn.Replay):
        def __init__(self, *arguments: Any) -> None:
            before = rss()
            super().__init__(*arguments)
            made.extend([self, rss() - before])

    dqn.Replay = Weighed
    dqn.train({**CONFIG, "compression": compression, "num_gpus": 0}, meter := Weighing())
    replay, empty_bytes = made
    per_step = np.polyfit(*zip(*meter.weighings, strict=True), deg=1)[0]
    rng, start = np.random.default_rng(0), time.perf_counter()
    for _ in range(200):
        replay.sample(32, rng)
    micros = (time.perf_counter() - start) / (200 * 64) * 1e6
    total = (empty_bytes + per_step * CAPACITY) / 1e9
    return f"| {compression} | {per_step:,.0f} | {total:.2f} GB | {micros:.0f} |"


if __name__ == "__main__":
    print("| compression | bytes a step | 10^6 stacks | microseconds to draw a stack |")
    for name in ("none", "snappy", "lz4"):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(fill, (name,)), flush=True)
