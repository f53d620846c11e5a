"""Toy trainers with one planted cause each, and healthy ones. ``variant`` seeds their sizes.

Those about GPUs tell the NVML stand-in of the tests what to show, and say nothing of a real GPU.
"""

import hashlib
import multiprocessing
import os
import random
import threading
import time
from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from autotune import Meter

PHASES = ("env", "inference", "replay", "learn")
STEPS_PER_TURN = 8
_BLOCK = bytes(8192)  # large enough for hashlib to let other threads run


def compute(seconds: float) -> None:
    """A fixed amount of work, so that it feels the machine's noise."""
    for _ in range(round(seconds * 100_000)):
        hashlib.md5(_BLOCK).digest()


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

    def dominate(self, phase: str) -> None:
        share, rest = self.rng.uniform(0.6, 0.9), sum(self.costs.values()) - self.costs[phase]
        self.costs[phase] = rest * share / (1 - share)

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


def healthy(toy: Toy, kind: str = "") -> None:
    if kind == "computing":
        toy.spend = compute
    if kind == "one_allocation":
        threading.Timer(toy.rng.uniform(1, 6), lambda: held.append(b"x" * 2**27)).start()
    if kind == "gpu":
        toy.claim(toy.rng.randint(55, 90))
        toy.scale(1 if toy.gpus() else 2)
    held: list[bytes] = []
    turns = count(1)

    def evaluates() -> dict[str, float]:
        return {"other": 0.2} if kind == "evaluating" and not next(turns) % 150 else {}

    toy.loop(evaluates, every=20 if kind == "rollouts" else 1)


def bound(toy: Toy, phase: str) -> None:
    toy.dominate(phase)
    toy.loop()


def _act(toy: Toy, queue: Any) -> None:
    while True:
        toy.work("env", "inference", added={})
        toy.meter.step(STEPS_PER_TURN)
        queue.put(None)


def actors(toy: Toy, phase: str) -> None:
    toy.dominate(phase)
    toy.costs[phase] *= 3
    context = multiprocessing.get_context("fork")
    queue = context.Queue(4)
    for _ in range(2):
        context.Process(target=_act, args=(toy, queue), daemon=True).start()
    while toy.meter.running:
        queue.get(), queue.get()
        toy.work("replay", "learn", added={})
        toy.meter.update(24)


def decays(toy: Toy, phase: str) -> None:
    """By 3% to 10% of a turn each second."""
    slope = sum(toy.costs.values()) * toy.rng.uniform(0.03, 0.1)
    toy.loop(lambda: {phase: slope * toy.age})


def epsilon(toy: Toy) -> None:
    network_sec, toy.costs["inference"] = 0.7 * sum(toy.costs.values()), 0.0002
    schedule_sec = toy.rng.uniform(6, 20)
    late = toy.meter.speed_trial
    toy.loop(lambda: {"inference": network_sec * (1 if late else min(toy.age / schedule_sec, 1))})


def fills_first(toy: Toy) -> None:
    for _ in range(toy.rng.randint(150, 400)):
        toy.work("env", added={})
        toy.meter.step(STEPS_PER_TURN)
    toy.loop()


def leaks(toy: Toy) -> None:
    held, each = [], toy.rng.randint(10_000, 40_000)
    toy.loop(lambda: held.append(b"x" * each * STEPS_PER_TURN) or {})


def spins(toy: Toy) -> None:
    """As OpenMP's threads do while they wait."""

    def spin(block: bytes = bytes(2**24)) -> None:
        while True:
            hashlib.md5(block).digest()

    for _ in range(int(os.environ.get("OMP_NUM_THREADS", 4))):
        threading.Thread(target=spin, daemon=True).start()
    toy.loop()


def wanders(toy: Toy) -> None:
    """Every phase alike, as under another's load."""
    factor = toy.rng.uniform(0.6, 1.2)
    toy.loop(lambda: {n: cost * factor * (2.5 < toy.age < 6) for n, cost in toy.costs.items()})


def shares_a_lock(toy: Toy) -> None:
    """With its copies, as on one licence or one disk."""
    import filelock

    lock = filelock.FileLock("planted.lock")

    def spend(seconds: float) -> None:
        with lock.acquire(poll_interval=0.0005):
            time.sleep(seconds)

    toy.spend = spend
    toy.loop()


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


def too_small_for_a_gpu(toy: Toy) -> None:
    toy.claim(7)
    toy.scale(toy.rng.uniform(1.2, 2) if toy.gpus() else 1)
    toy.loop()


def splits_a_small_batch(toy: Toy) -> None:
    toy.claim(1)
    toy.scale({0: 2, 1: 1}.get(len(toy.gpus()), toy.rng.uniform(0.8, 1.5)))
    toy.loop()


def reserves(toy: Toy) -> None:
    toy.claim(60, mib=700 if os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") else 15_500)
    toy.scale(1 if toy.gpus() else 2)
    toy.loop()
