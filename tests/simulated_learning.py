"""A simulated trainer that learns, for the tests of verify and of its report."""

import math
from dataclasses import replace
from pathlib import Path

from simulation import OneNode, Recorder, SimulatedCluster, Simulator, simulate
from support import toy_experiment

from autotune.operations import rebuild_outputs
from autotune.records.measurements import RATE, Ending, LearningResult, Status
from autotune.runner.tasks import NodeCheck
from autotune.store.run import read_run
from autotune.tuning.verify.planner import plan_verification

NEVER = math.inf
FOLDER = Path("run")
FAILURES = {
    "crashes": (Status.CRASHED, "the loss is NaN"),
    "fills the disk": (Status.CRASHED, "OSError: Disk quota exceeded"),
    "is not counted": (Status.PROBE_FAILED, "autotune could not count the trainer's work"),
}


class Learner(OneNode):
    """``model(batch, seed number)`` gives the seconds to the target, "ends" or a failure."""

    def __init__(self, model, stop_after=None, disturbed=()):
        self.model, self.tasks, self.stop_after, self.disturbed = model, [], stop_after, disturbed

    def measure(self, task):
        if len(self.tasks) == self.stop_after:
            raise KeyboardInterrupt
        if isinstance(task, NodeCheck):
            return task.measurement(
                Status.CRASHED if task.node == "broken" else Status.OK, "no module"
            )
        self.tasks.append(task)
        given, goal = self.model(task.config["batch"], task.round), task.goal
        run = task.measurement(Status.OK)
        if given in FAILURES:
            run = task.measurement(*FAILURES[given])
            ending, seconds, level = Ending.FAILED, 3.0, -500
        elif given == "ends":
            ending, seconds, level = Ending.FINISHED, 3.0, -500
        elif goal.target_return is None or given > goal.limit_sec:
            level = -100 if given <= goal.limit_sec else -500
            ending, seconds = Ending.TIME_UP, goal.limit_sec
        else:
            ending, seconds, level = Ending.REACHED, given, goal.target_return
        curve = ((0.1, 10, -500), (seconds, 1000, level))[given == 0.1 :]
        learning = LearningResult(goal, ending, seconds, 1000, 50, 1.0, curve, noise=5)
        disturbance = "others" if len(self.tasks) in self.disturbed else ""
        return replace(run, learning=learning, disturbance=disturbance)


def speed(task):
    batch, envs = task.config["batch"], task.config["envs"]
    return {RATE: batch * (1 + envs / 4), "updates_per_step": 8 / batch}


def space_for(limits=None, **settings):
    """The finalists have batch 128, 64 and 32. The baseline has 32 and one env."""
    return toy_experiment(
        space={"batch": [32, 64, 128], "envs": [1, 3, 4]},
        baseline={"batch": 32, "envs": 1},
        verify={"target_return": -200, **settings},
        limits=limits,
    )


def verify(model, nodes=None, dies=lambda task: False, **settings):
    space = space_for(**settings)
    simulate(FOLDER, space, Simulator(speed))
    backend = model if isinstance(model, Learner) else Learner(model)
    backend.listener = Recorder()
    where = SimulatedCluster(backend, nodes, dies) if nodes else backend
    simulate(FOLDER, space, where, listener=backend.listener, workflow=plan_verification)
    return rebuild_outputs(read_run(FOLDER)), backend


def by_batch(**times):
    return lambda batch, seed: (
        given[seed - 1] if isinstance(given := times[f"b{batch}"], list) else given
    )
