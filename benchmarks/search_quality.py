"""autotune's search against random search and Optuna's samplers, on the recorded landscapes.

    python benchmarks/search_quality.py [--seeds N] [--drift SHARE] [PART OF A ROW'S NAME]

Each tuner starts at the baseline, gets 30 trials, and knows the guard only from what it measures.
autotune runs with its defaults on `replay.py`'s clock, and its pick is what it recommends.

The samplers see ordered knobs, the log rate, and the guard as constraints, and their pick is the
fastest feasible trial. Each of their trials is a cold process of 10 s, and is granted half the
recorded noise for its length. Their own time is not counted. For the time to 95%, which is when a
config within 5% of the optimum has first been measured, they go on for up to 100 trials.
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

from autotune.records import RATE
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
TRIALS, MOST_TRIALS = 30, 100  # the first is more than 5% of each space
COLD_SEC, COLD_DRAWS = 10.0, 4
NEAR = 0.95

loaded = cache(Landscape)


class Search(NamedTuple):
    seen_at: list[tuple[Point, float]]  # each trial, and the second at which it ended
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
    return Search(list(backend.first_seen.items()), pick, on_front, backend.runs, backend.now)


def by_optuna(land: Landscape, seed: int, sampler: str) -> Search:
    rng, knobs = random.Random(seed), land.space.knobs
    study = optuna.create_study(direction="maximize", sampler=SAMPLERS[sampler](seed=seed))
    study.enqueue_trial({name: knobs[name].index(land.space.baseline[name]) for name in knobs})
    seen_at, feasible = [], []
    for number in range(MOST_TRIALS):
        if number >= TRIALS and any(land.share(point) >= NEAR for point, _ in seen_at):
            break
        trial = study.ask()
        point = tuple(own[trial.suggest_int(name, 0, len(own) - 1)] for name, own in knobs.items())
        draws = [land.measure(point, rng) for _ in range(COLD_DRAWS)]
        metrics = {name: geometric_mean(draw[name] for draw in draws) for name in draws[0]}
        excesses = land.excesses(metrics)
        for name, excess in excesses.items():
            trial.set_constraint(name, excess)
        study.tell(trial, math.log(metrics[RATE]))
        if number < TRIALS and (not number or max(excesses.values()) <= 0):
            feasible.append(((metrics[RATE], -metrics["cpu_cores"]), point))
        seen_at.append((point, (number + 1) * COLD_SEC))
    on_front = [feasible[index][1] for index in front([scores for scores, _ in feasible])]
    return Search(seen_at, max(feasible)[1], on_front, TRIALS, TRIALS * COLD_SEC)


def judge(name: str, tuner: str, seed: int, drift: float) -> list[float]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    land = loaded(name)
    search = by_autotune(land, seed, drift) if tuner == "autotune" else by_optuna(land, seed, tuner)
    near = (
        (number + 1, second)
        for number, (point, second) in enumerate(search.seen_at)
        if land.share(point) >= NEAR
    )
    return [
        land.share(search.pick),
        land.hypervolume_share(search.front),
        sum(point not in land.feasible for point, _ in search.seen_at[:TRIALS]),
        *next(near, (math.inf, math.inf)),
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
        "| trials to 95% | time to 95% | runs | whole search |"
    )
    os.environ["OMP_NUM_THREADS"] = "1"
    rows = [(n, t) for n in LANDSCAPES for t in ("autotune", *SAMPLERS) if given.rows in f"{n} {t}"]
    with multiprocessing.get_context("spawn").Pool() as pool:
        for name, tuner in rows:
            each = np.array(pool.starmap(judge, [(name, tuner, s, given.drift) for s in seeds], 1))
            pick, volume, wasted, trials, near_sec, runs, seconds = np.median(each, axis=0)
            picks = each[:, 0]
            print(
                f"| {name} | {tuner} | {pick:.0%} | {np.quantile(picks, 0.1):.0%} "
                f"| {sum(picks >= 0.9)} of {len(picks)} | {volume:.0%} | {wasted:.0f} "
                f"| {trials:.0f} | {near_sec:.0f} s | {runs:.0f} | {seconds:.0f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main()
