"""How often a speed-up's 95% interval misses the true one. Target: at most 5%.

The search and its confirmation are the real ones, on the tests' simulated backend. Three configs
are equally fast and become finalists, as the fastest, the leanest and the busiest on the GPU.
"""

import multiprocessing
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from simulation import Simulator, simulate
from support import toy_experiment

SEARCHES = 1000
GAIN = 2.0
NOISES = [(0.2, 0.01), (0.1, 0.02), (0.1, 0.1), (0.02, 0.1)]  # of the baseline, and of the others
HARDWARE = {1: {}, 2: {}, 3: {"cpu_cores": 0.5}, 4: {"gpu_util_pct": 50}}


def misses(baseline_noise: float, noise: float, seed: int) -> bool:
    """True if the interval of any finalist misses."""

    def model(task):
        x = task.config["x"]
        rate, own_noise = (1.0, baseline_noise) if x == 1 else (GAIN, noise)
        return {"env_steps_per_sec": rate, "noise": own_noise, **HARDWARE[x]}

    experiment = toy_experiment(space={"x": list(HARDWARE)}, baseline={"x": 1})
    with tempfile.TemporaryDirectory() as out:
        trials = simulate(out, experiment, Simulator(model, seed=seed), seed).trials
    speedups = [trial.speedup for trial in trials if trial.speedup and not trial.is_baseline]
    return any(not speedup.low <= GAIN <= speedup.high for speedup in speedups)


def main() -> None:
    with multiprocessing.get_context("spawn").Pool() as pool:
        for noises in NOISES:
            missed = sum(pool.starmap(misses, [(*noises, seed) for seed in range(SEARCHES)]))
            print(
                f"noise {noises[0]:.0%} in the baseline and {noises[1]:.0%} in the finalists: "
                f"an interval missed in {missed} of {SEARCHES} searches",
                flush=True,
            )


if __name__ == "__main__":
    main()
