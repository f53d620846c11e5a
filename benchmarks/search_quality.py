"""autotune's search against random search and Optuna's samplers, on the recorded landscapes.

    python benchmarks/search_quality.py [SEEDS [PART OF A ROW'S NAME]]

Each tuner starts at the baseline, gets 30 trials with the same noise, and knows the guard only
from what it measures. The samplers see ordered knobs, the log rate, and the guard as constraints,
and their pick is the fastest feasible trial. autotune's is what it recommends after confirmation.
"""

import multiprocessing
import random
import sys
import tempfile
import time
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import optuna
import torch
from landscape import MACHINE, Landscape, Point

from autotune.analysis.pareto import front
from autotune.records import RATE

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import Simulator, simulate, space_of

LANDSCAPES = ("dqn", "sb3", "impala")
SAMPLERS = {
    "random": optuna.samplers.RandomSampler,
    "TPE": optuna.samplers.TPESampler,
    "GP": optuna.samplers.GPSampler,
}
TRIALS = 30  # which is more than 5% of each space
NEAR = 0.95

loaded = cache(Landscape)


class Search(NamedTuple):
    tried: list[Point]
    pick: Point
    front: list[Point]


def by_autotune(land: Landscape, seed: int) -> Search:
    rng = random.Random(seed)
    runner = Simulator(lambda job: land.measure(land.point(job.config), rng))
    # As a trainer that declares no ratios.
    space = space_of(MACHINE, space=land.space.knobs, baseline=land.space.baseline)
    with tempfile.TemporaryDirectory() as out:
        outcome = simulate(out, space, runner, seed)
    tried = [land.point(trial.config) for trial in outcome.trials]
    return Search(tried, tried[outcome.best.number], [tried[number] for number in outcome.front])


def by_optuna(land: Landscape, seed: int, sampler: str) -> Search:
    rng, knobs = random.Random(seed), land.space.knobs
    study = optuna.create_study(direction="maximize", sampler=SAMPLERS[sampler](seed=seed))
    study.enqueue_trial({name: knobs[name].index(land.space.baseline[name]) for name in knobs})
    tried, feasible = [], []
    for _ in range(TRIALS):
        trial = study.ask()
        point = tuple(own[trial.suggest_int(name, 0, len(own) - 1)] for name, own in knobs.items())
        excesses = land.excesses(metrics := land.measure(point, rng))
        for name, excess in excesses.items():
            trial.set_constraint(name, excess)
        study.tell(trial, np.log(metrics[RATE]).item())
        if not tried or max(excesses.values()) <= 0:
            feasible.append(((metrics[RATE], -metrics["cpu_cores"]), point))
        tried.append(point)
    on_front = front([scores for scores, _ in feasible])
    return Search(tried, max(feasible)[1], [feasible[index][1] for index in on_front])


def judge(name: str, tuner: str, seed: int) -> list[float]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    land, start = loaded(name), time.process_time()
    search = by_autotune(land, seed) if tuner == "autotune" else by_optuna(land, seed, tuner)
    near = (index + 1 for index, point in enumerate(search.tried) if land.share(point) >= NEAR)
    return [
        land.share(search.pick),
        land.hypervolume_share(search.front),
        next(near, np.inf),
        sum(point not in land.feasible for point in search.tried),
        (time.process_time() - start) / TRIALS,
    ]


def main() -> None:
    seeds, wanted = int(sys.argv[1]) if sys.argv[1:] else 20, "".join(sys.argv[2:])
    print(
        "| landscape | tuner | pick | worst tenth | front | trials to 95% | infeasible | own time |"
    )
    rows = [(n, t) for n in LANDSCAPES for t in ("autotune", *SAMPLERS) if wanted in f"{n} {t}"]
    with multiprocessing.get_context("spawn").Pool() as pool:
        for name, tuner in rows:
            results = np.array(pool.starmap(judge, [(name, tuner, s) for s in range(seeds)], 1))
            pick, volume, trials, wasted, seconds = np.median(results, axis=0)
            print(
                f"| {name} | {tuner} | {pick:.0%} | {np.quantile(results[:, 0], 0.1):.0%} "
                f"| {volume:.0%} | {f'over {TRIALS}' if trials == np.inf else f'{trials:.0f}'} "
                f"| {wasted:.0f} | {seconds:.2f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main()
