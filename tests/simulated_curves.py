"""A simulated trainer whose return rises along a curve, for the search for the time to a target."""

import math
import random
from dataclasses import replace
from typing import NamedTuple

from simulation import OneNode

from autotune.records.measurements import (
    RATE,
    Ending,
    LearningResult,
    SpeedMeasurement,
    Stage,
    Status,
)
from autotune.runner.tasks import NodeCheck

TARGET, TOP = 100.0, 250.0
_LATE_SHARES = {"levels off": 1.05, "sags": 0.7, "collapses": 0.1}


class Behaviour(NamedTuple):
    """Of one config, on a median seed."""

    seconds: float  # to the target
    rate: float = 1000.0
    updates_per_step: float = 0.1
    samples_per_step: float = 8.0
    later: str = "rises"  # or "collapses", "sags" or "levels off", once it is past the target
    cycle_sec: float = 0.1
    cpu_cores: float = 1.0
    learn_share: float = 0.0
    extra_start_sec: float = 0.0
    total_steps: float = math.inf


def level(share, later):
    """The return after this multiple of the time to the target."""
    if share > 1.1 and later != "rises":
        return TARGET * (1.05 if share < 2 else _LATE_SHARES[later])
    return min(TARGET * (share**1.7 if share < 1 else share), TOP)


class CurveLearner(OneNode):
    """``model(config)`` gives a Behaviour, or the reason for a crash."""

    def __init__(self, model, noise=0.0, seed=0, startup_sec=0.5, stop_after=None):
        self.model, self.noise, self.seed = model, noise, seed
        self.startup_sec, self.stop_after, self.tasks = startup_sec, stop_after, []

    def measure(self, task):
        if len(self.tasks) == self.stop_after:
            raise KeyboardInterrupt
        self.tasks.append(task)
        given = self.model(task.config)
        if isinstance(task, NodeCheck):
            return task.measurement(Status.OK)
        if isinstance(given, str):
            self.now += self.startup_sec
            return replace(task.measurement(Status.CRASHED, given), wall_sec=self.startup_sec)
        rng = random.Random(f"{self.seed} {task.seed} {task.config}")
        learning = self._learn(task.goal, given, given.seconds * rng.lognormvariate(0, self.noise))
        metrics = {name: getattr(given, name) for name in given._fields if "_per_" in name}
        metrics = metrics if learning.cycle_sec else {}
        metrics |= {RATE: given.rate * rng.lognormvariate(0, self.noise / 5)}
        metrics |= {"cpu_cores": given.cpu_cores}
        seen = {"metrics": metrics, "phase_share": {"learn": given.learn_share}}
        seen["measured_sec"] = learning.trained_sec or learning.seconds
        speed = SpeedMeasurement({}, Stage.EXPLORE, 0, task.seed, Status.OK, **seen)
        wall_sec = learning.startup_sec + (learning.trained_sec or learning.seconds)
        self.now += wall_sec
        facts = {"wall_sec": wall_sec, "longest_pause_sec": given.cycle_sec}
        return replace(task.measurement(Status.OK), learning=learning, speed=speed, **facts)

    def _learn(self, goal, given, needed_sec):
        speed_sec = given.cycle_sec + max(given.cycle_sec, 0.5)
        end = min(goal.limit_sec, speed_sec if goal.speed_only else math.inf)
        for by_sec, least in goal.milestones:
            if level(by_sec / needed_sec, given.later) < least:
                end = min(end, by_sec)
        last_sec = given.total_steps / given.rate
        end, short = min(end, last_sec), Ending.FINISHED if last_sec < end else Ending.TIME_UP
        reached_sec = math.inf
        highest = max(level(share, given.later) for share in (1.1, 3))
        if goal.target_return is not None and goal.target_return <= highest:
            share = max(goal.target_return / TARGET, 1e-3)
            reached_sec = needed_sec * (share ** (1 / 1.7) if share < 1 else share)
        is_reached = reached_sec <= end
        if is_reached:
            past_sec = (goal.past_target or math.inf) * reached_sec
            end = min(end, max(min(past_sec, goal.past_target_limit_sec or math.inf), reached_sec))
        times = [end * n / 40 for n in range(1, 41)]
        curve = [(t, int(t * given.rate), level(t / needed_sec, given.later)) for t in times]
        seconds = reached_sec if is_reached else end
        return LearningResult(
            goal,
            Ending.REACHED if is_reached else short,
            seconds,
            steps=int(seconds * given.rate),
            episodes=100,
            startup_sec=self.startup_sec + given.extra_start_sec,
            curve=tuple(curve),
            noise=2.0,
            cycle_sec=given.cycle_sec if given.cycle_sec <= end else None,
            trained_sec=end if is_reached and goal.past_target != 1 else None,
        )
