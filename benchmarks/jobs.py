"""How many learning runs ``--jobs 2`` finishes on 2 cores, against ``--jobs 1``. Target: 1.7x.

The built-in PPO trains on CartPole with one thread, through the real executor and backends. In each
round, both settings train one seed to the target four times, so that they do the same work. They
take turns to go first, since a shared machine's speed wanders.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from statistics import fmean

from autotune.operations import open_backend
from autotune.records.measurements import Ending, LearningMeasurement, Measurement, StopRule
from autotune.records.text import plural
from autotune.runner.backend import OutOfTime
from autotune.runner.executor import Executor, Planner, ProgressUpdate, RunState, baseline_error
from autotune.runner.sensors import host
from autotune.runner.tasks import LearningTask
from autotune.space.load import load_space
from autotune.stats.intervals import geometric_mean
from autotune.store.journal import open_journal

KEYS = {
    "trainer": "ppo",
    "fixed": {"env": "CartPole-v1", "num_threads": 1, "num_gpus": 0},
    "space": {"num_envs": [4]},
    "baseline": {"num_envs": 4},
}
RULE = StopRule(target_return=100, limit_sec=60, episodes=20)
RUNS = 4  # of each setting in a round


@dataclass(frozen=True)
class Turn:
    """One setting's part of a round."""

    seconds: float  # on the benchmark's clock, from the first start to the last end
    runs: Sequence[LearningMeasurement]

    @property
    def to_target_sec(self) -> float:
        return fmean(run.learning.seconds for run in self.runs)


class Repeats(Planner[LearningTask, LearningMeasurement]):
    shares_machine = True

    def __init__(self, task: LearningTask, times: int, folder: Path) -> None:
        self._task, self._left, self._folder = task, times, folder
        self.runs: list[LearningMeasurement] = []

    def next_task(self, node: str) -> LearningTask | None:
        self._left -= 1
        return replace(self._task, node=node) if self._left >= 0 else None

    def progress(self, task: LearningTask) -> ProgressUpdate:
        return ProgressUpdate("", None)

    def describe(self, task: LearningTask, measurement: LearningMeasurement) -> str:
        return ""

    def review(self, task: LearningTask, measurement: LearningMeasurement) -> None:
        if not measurement.ok:
            raise baseline_error(measurement, self._folder)
        if measurement.learning.ending is not Ending.REACHED:
            raise SystemExit(f"Seed {task.seed} did not reach the target.")
        self.runs.append(measurement)


class Notices:
    def notice(self, message: str) -> None:
        print(f"  {message}", flush=True)

    def started(self, progress: ProgressUpdate) -> None: ...

    def finished(self, line: str, measurement: Measurement) -> None: ...


@contextmanager
def training(jobs: int, deadline: float) -> Iterator[Callable[[int, int], Turn]]:
    """Gives a function that trains a seed a number of times, or raises OutOfTime."""
    loaded = load_space(None, KEYS)
    with tempfile.TemporaryDirectory() as out, open_backend(None, jobs) as backend:
        experiment, folder, listener = loaded.fit(backend.machine(None)), Path(out), Notices()
        backend.notify = listener.notice
        backend.load_trainer(loaded.code, folder)
        with open_journal(folder, experiment, loaded.code, 0) as journal:
            executor = Executor(backend, RunState(journal, listener, list(backend.nodes())))

            def train(seed: int, times: int) -> Turn:
                task = LearningTask(
                    config=experiment.space.baseline,
                    seed=seed,
                    timing=experiment.timing,
                    log_name="run",
                    deadline=deadline,
                    rule=RULE,
                )
                planner, start = Repeats(task, times, folder), time.monotonic()
                executor.run(lambda _: iter([planner]))
                if len(planner.runs) < times:
                    raise OutOfTime
                return Turn(time.monotonic() - start, planner.runs)

            yield train


def rounds(deadline: float) -> Iterator[tuple[Turn, Turn]]:
    """The turns with one job and with two. A round that meets the deadline is left out."""
    with training(1, deadline) as alone, training(2, deadline) as beside:
        try:
            # A fork server is warm once it has imported what its first run loaded.
            first = alone(0, 2).seconds, beside(0, 4).seconds
            print("  first runs, not counted: {:.1f} s and {:.1f} s".format(*first))
            for seed in count(1):
                order = (alone, beside) if seed % 2 else (beside, alone)
                turns = {train: train(seed, RUNS) for train in order}
                yield turns[alone], turns[beside]
        except OutOfTime:
            return


def ratio(values: Sequence[float]) -> str:
    mean, interval = geometric_mean(values)
    return f"{mean:.2f}x" + (
        " (95% interval {:.2f} to {:.2f})".format(*interval) if interval else ""
    )


def report(pairs: Sequence[tuple[Turn, Turn]]) -> None:
    for jobs, turns in enumerate(zip(*pairs, strict=True), start=1):
        runs = [run for turn in turns for run in turn.runs]
        print(
            f"  --jobs {jobs}: {len(runs)} runs in {sum(turn.seconds for turn in turns):.1f} s, "
            f"with {sum(run.learning.steps for run in runs):,} env steps; "
            f"{fmean(turn.to_target_sec for turn in turns):.2f} s to the target; "
            f"{sum(bool(run.disturbance) for run in runs)} disturbed"
        )
    finished = ratio([one.seconds / two.seconds for one, two in pairs])
    slowed = ratio([two.to_target_sec / one.to_target_sec for one, two in pairs])
    print(f"  runs finished, over {plural(len(pairs), 'round')}: {finished}; target 1.7x")
    print(f"  time to the target, side by side against alone: {slowed}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=90, help="the time for all the rounds")
    seconds, cores = parser.parse_args().seconds, host.physical_cores()
    if host.usable_cores() < 2:
        raise SystemExit("This needs 2 cores.")
    if len(cores) < 2:
        print("The 2 CPUs are hyperthreads of one core, so the runs will slow each other.")
    else:
        os.sched_setaffinity(0, [core[0] for core in cores[:2]])
    if pairs := list(rounds(time.monotonic() + seconds)):
        report(pairs)
    else:
        print("No round ended in time. Raise --seconds.")


if __name__ == "__main__":
    main()
