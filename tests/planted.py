"""Toy trainers with one planted cause each. ``variant`` seeds their sizes.

Those about GPUs tell the NVML stand-in of the tests what to show, and say nothing of a real GPU.
"""

import os
import random
import time
from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from autotune import Meter

PHASES = ("env", "inference", "replay", "learn")
STEPS_PER_TURN = 8


class Toy:
    def __init__(self, config: Mapping[str, Any], meter: Meter) -> None:
        self.meter, self.rng = meter, random.Random(f"{config['cause']} {config['variant']}")
        turn_sec = self.rng.uniform(0.002, 0.006)
        self.costs = {name: turn_sec * self.rng.uniform(0.7, 1.3) for name in PHASES}
        self.spend: Callable[[float], None] = time.sleep
        self.start = time.monotonic()

    @property
    def age(self) -> float:
        return time.monotonic() - self.start

    def loop(self, extra: Callable[[], Mapping[str, float]] = dict, every: int = 1) -> None:
        """``extra`` gives each turn's added costs. Updates come together, after ``every`` turns."""
        for turn in count(1):
            added = extra()
            self.work("env", "inference", added=added)
            self.spend(added.get("other", 0))
            self.meter.step(STEPS_PER_TURN)
            for _ in range(0 if turn % every else every):
                self.work("replay", "learn", added=added)
                self.meter.update(24)
            if not self.meter.running:
                return

    def work(self, *phases: str, added: Mapping[str, float]) -> None:
        for name in phases:
            with self.meter.phase(name):
                self.spend(self.costs[name] + added.get(name, 0))

    def gpus(self) -> list[str]:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "GPU-0")
        return [uuid[4] for uuid in visible.split(",") if uuid]

    def claim(self, util: int, mib: int = 600, gpus: list[str] | None = None) -> None:
        folder = Path(os.environ["NVML_STAND_IN"])
        for gpu in self.gpus() if gpus is None else gpus:
            (folder / "draft").write_text(f"{os.getpid()} {util} {mib} 0")
            (folder / "draft").replace(folder / f"{gpu}.job")

    def scale(self, factor: float) -> None:
        self.costs = {name: cost * factor for name, cost in self.costs.items()}


def train(config: Mapping[str, Any], meter: Meter) -> None:
    name, *arguments = config["cause"].split(":")
    globals()[name](Toy(config, meter), *arguments)


def decays(toy: Toy, phase: str) -> None:
    """By 3% to 10% of a turn each second."""
    slope = sum(toy.costs.values()) * toy.rng.uniform(0.03, 0.1)
    toy.loop(lambda: {phase: slope * toy.age})


def skips_a_gpu(toy: Toy) -> None:
    toy.claim(70, gpus=toy.gpus()[:1])
    toy.scale(1 if toy.gpus() else 2)
    toy.loop()


def bursts(toy: Toy) -> None:
    toy.scale(1 if toy.gpus() else 2)
    collect_sec = toy.rng.uniform(1.0, 1.4)
    toy.costs["env"] = toy.costs["inference"] = collect_sec / 100 * (1 if toy.gpus() else 2)
    while toy.meter.running:
        toy.claim(2)
        for _ in range(50):
            toy.work("env", "inference", added={})
            toy.meter.step(STEPS_PER_TURN)
        toy.claim(95)
        for _ in range(8):
            with toy.meter.phase("learn"):
                time.sleep(0.025)
            toy.meter.update(64)


def splits_a_small_batch(toy: Toy) -> None:
    toy.claim(1)
    toy.scale({0: 2, 1: 1}.get(len(toy.gpus()), toy.rng.uniform(0.8, 1.5)))
    toy.loop()


def reserves(toy: Toy) -> None:
    toy.claim(60, mib=700 if os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") else 15_500)
    toy.scale(1 if toy.gpus() else 2)
    toy.loop()
