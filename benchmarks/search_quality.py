"""autotune's search against random search and Optuna's samplers, on the recorded landscapes.

    python benchmarks/search_quality.py [--seeds N] [--drift SHARE] [PART OF A ROW'S NAME]

Each tuner starts at the baseline, and knows the guard only from what it measures. autotune runs
with --no-verify on `replay.py`'s clock, and its pick is what it recommends.

The samplers get 30 trials. They see ordered knobs, the log rate, and the guard as constraints, and
their pick is the fastest feasible trial. Each trial is a warm fork that is measured for 2 s, and is
granted half the recorded noise. Their own time is not counted, and they confirm nothing.
"""

import argparse
import math
import multiprocessing
import os
import random
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import optuna
from landscape import MACHINE, Landscape, Point
from replay import Replay

from autotune.records.measurements import RATE
from autotune.stats.pareto import front

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from simulation import simulate
from support import toy_experiment

LANDSCAPES = ("dqn", "sb3", "impala")  # the last is held out: tune nothing on it
SAMPLERS = {
    "GP": optuna.samplers.GPSampler,
    "TPE": optuna.samplers.TPESampler,
    "random": optuna.samplers.RandomSampler,
}
TRIALS, TRIAL_SEC, DRAWS = 30, 2.5, 4

loaded = cache(Landscape)


class Search(NamedTuple):
    trials: list[Point]
    pick: Point
    front: list[Point]
    runs: int
    seconds: float


def by_autotune(land: Landscape, seed: int, drift: float) -> Search:
    # As a trainer that declares no ratios.
    experiment = toy_experiment(MACHINE, space=land.space.knobs, baseline=land.space.baseline)
    backend = Replay(land, seed, drift)
    with tempfile.TemporaryDirectory() as out:
        outcome = simulate(out, experiment, backend, seed)
    on_front = [land.point(outcome.trials[number].config) for number in outcome.front]
    pick = land.point(outcome.best.config)
    return Search(list(backend.first_seen), pick, on_front, backend.runs, backend.now)


def by_optuna(land: Landscape, seed: int, sampler: str) -> Search:
    rng, knobs = random.Random(seed), land.space.knobs
    study = optuna.create_study(direction="maximize", sampler=SAMPLERS[sampler](seed=seed))
    study.enqueue_trial({name: knobs[name].index(land.space.baseline[name]) for name in knobs})
    tried, feasible = [], []
    for number in range(TRIALS):
        trial = study.ask()
        point = tuple(own[trial.suggest_int(name, 0, len(own) - 1)] for name, own in knobs.items())
        draws = [land.measure(point, rng) for _ in range(DRAWS)]
        metrics = {name: geometric_mean(draw[name] for draw in draws) for name in draws[0]}
        excesses = land.excesses(metrics)
        for name, excess in excesses.items():
            trial.set_constraint(name, excess)
        study.tell(trial, math.log(metrics[RATE]))
        if not number or max(excesses.values()) <= 0:
            feasible.append(((metrics[RATE], -metrics["cpu_cores"]), point))
        tried.append(point)
    on_front = [feasible[index][1] for index in front([scores for scores, _ in feasible])]
    seconds = sum(TRIAL_SEC + land.extra_sec[point] for point in tried)
    seconds += len(knobs["num_threads"]) * land.cold_start_sec  # a fork server for each
    return Search(tried, max(feasible)[1], on_front, TRIALS, seconds)


def judge(name: str, tuner: str, seed: int, drift: float) -> list[float]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    land = loaded(name)
    search = by_autotune(land, seed, drift) if tuner == "autotune" else by_optuna(land, seed, tuner)
    return [
        land.share(search.pick),
        land.hypervolume_share(search.front),
        sum(point not in land.feasible for point in search.trials),
        len(search.trials),
        search.runs,
        search.seconds,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--drift", type=float, default=1.0, help="see replay.py; for autotune")
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    print(
        "| landscape | tuner | pick | worst tenth | picks over 90% | hypervolume | infeasible "
        "| trials | runs | whole search |"
    )
    os.environ["OMP_NUM_THREADS"] = "1"
    rows = [(n, t) for n in LANDSCAPES for t in ("autotune", *SAMPLERS) if given.rows in f"{n} {t}"]
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        for name, tuner in rows:
            each = np.array(pool.starmap(judge, [(name, tuner, s, given.drift) for s in seeds], 1))
            pick, volume, wasted, trials, runs, seconds = np.median(each, axis=0)
            picks = each[:, 0]
            print(
                f"| {name} | {tuner} | {pick:.0%} | {np.quantile(picks, 0.1):.0%} "
                f"| {sum(picks >= 0.9)} of {len(picks)} | {volume:.0%} | {wasted:.0f} "
                f"| {trials:.0f} | {runs:.0f} | {seconds:.0f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main()
