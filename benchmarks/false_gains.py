"""How often a search claims a gain where there is none. Target: at most 5%.

The search, its race, its confirmation and its picks are the real ones. The measurements are
simulated, by the backend that the tests use.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from simulation import Simulator, simulate
from support import toy_experiment

SEARCHES = {1.0: 400, 1.2: 50, 1.5: 50}  # by the true gain
NOISE = 0.1


def claims(gain: float, seed: int) -> bool:
    experiment = toy_experiment(space={"x": {"min": 1, "max": 30}}, baseline={"x": 1})
    backend = Simulator(
        lambda task: gain if task.config["x"] > 25 else 1, NOISE, seed, stops_early=True
    )
    with tempfile.TemporaryDirectory() as out:
        return simulate(out, experiment, backend, seed).best_pick != "baseline"


def main() -> None:
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        for gain, count in SEARCHES.items():
            claimed = sum(pool.starmap(claims, [(gain, seed) for seed in range(count)]))
            print(f"true gain {gain}x: claimed in {claimed} of {count} searches", flush=True)


if __name__ == "__main__":
    main()
