"""What several test modules share."""

import csv
import json
import os
import random
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from autotune.analysis.outcome import assess
from autotune.records import Gpu, Machine, Status, Trainer, TrainerId
from autotune.space.load import load_space
from autotune.store import open_journal
from autotune.study.search import Search
from autotune.trial.nodes import NodeLost, OneMachine, OutOfTime

TESTS = Path(__file__).parent
ROOT = TESTS.parent
TOYS = TESTS / "toys.py"
QUICK = {"warmup": 0.05, "duration": 0.15}
CPU_MACHINE = Machine("Test CPU", 4, 16.0, no_gpu_reason="no NVIDIA driver was found")
GPU_MACHINE = replace(
    CPU_MACHINE, gpus=(Gpu("GPU-a", "Card", 16), Gpu("GPU-b", "Card", 16)), no_gpu_reason=None
)


def need(program):
    """Its path. Without it the test is skipped, except in CI, which installs it."""
    if path := shutil.which(program):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def write_space(folder, toy="paced", **keys):
    path = Path(folder, "space.yaml")
    path.write_text(json.dumps({"trainer": f"{TOYS}:{toy}", "measure": QUICK, **keys}, indent=1))
    return path


def start_cli(*arguments, environ=None, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "autotune", *map(str, arguments)],
        env={**os.environ, **(environ or {})},
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
    )


def cli(*arguments, **options):
    with start_cli(*arguments, **options) as process:
        try:
            stdout, stderr = process.communicate(timeout=200)
        finally:
            process.kill()
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def space_of(machine=CPU_MACHINE, **keys):
    return load_space(None, {"trainer": f"{TOYS}:paced", **keys}, machine).space


class Silent:
    def __init__(self):
        self.notices, self.steps = [], []

    def notice(self, message):
        self.notices.append(message)

    def started(self, step):
        self.steps.append(step)

    def finished(self, step, measurement, trial):
        pass


class Simulator(OneMachine):
    """A runner that computes its measurements. ``model(job)`` gives metrics, a reason, or None."""

    def __init__(self, model, noise=0.0, seed=0, seconds=3.0, stops_early=False):
        self.model, self.noise, self.seconds, self.stops_early = model, noise, seconds, stops_early
        self.rng = random.Random(seed)
        self.jobs, self.now = [], 0.0

    def measure(self, job):
        self.jobs.append(job)
        self.now += self.seconds
        base = job.blank(Status.OK)
        given = self.model(job)
        if given is None:  # it hangs
            self.now = job.deadline
            raise OutOfTime
        if isinstance(given, str):
            return replace(base, status=Status.CRASHED, reason=given)
        given = dict(given) if isinstance(given, dict) else {"env_steps_per_sec": given}
        disturbance, noise = given.pop("disturbance", ""), given.pop("noise", self.noise)
        metrics = {"updates_per_step": 0.25, "samples_per_step": 8, "cpu_cores": 1, "ram_gib": 1}
        metrics = {name: value for name, value in (metrics | given).items() if value is not None}
        metrics["env_steps_per_sec"] *= self.rng.lognormvariate(0, noise)
        for cutoff in job.cutoffs if self.stops_early else ():
            if cutoff.applies(metrics):
                base = job.blank(Status.STOPPED_EARLY, cutoff.reason)
                break
        base = replace(base, measured_sec=min(job.timing.duration_sec, self.seconds))
        return replace(base, metrics=metrics, wall_sec=self.seconds, disturbance=disturbance)


class SimulatedCluster:
    """Runs a one-machine runner's jobs side by side. ``dies(job)`` says which take their node."""

    def __init__(self, machine, nodes, dies=lambda job: False):
        self.machine, self.names, self.dies = machine, list(nodes), dies
        self.jobs, self.running, self.now = [], [], 0.0
        self.rng = random.Random(0)

    def nodes(self):
        return self.names

    def start(self, job):
        assert job.node in self.names
        assert job.node not in [other.node for _, other in self.running]
        self.jobs.append(job)
        self.running.append((self.now + self.rng.uniform(2, 4), job))

    def finish(self):
        self.running.sort(key=lambda pair: pair[0])
        self.now, job = self.running.pop(0)
        if self.dies(job):
            self.names.remove(job.node)
            return job, NodeLost("it died")
        return job, self.machine.measure(job)


def simulate(folder, space, runner, seed=0, listener=None):
    """A whole search, through the real store and study, with no process."""
    runner = Simulator(runner) if callable(runner) else runner
    trainer = Trainer(TrainerId(space.request.label), str(folder))
    with open_journal(Path(folder), space, trainer, seed) as journal:
        Search(journal, runner, listener or Silent(), clock=lambda: runner.now).run()
        return assess(journal.run.space, journal.run.measurements)
