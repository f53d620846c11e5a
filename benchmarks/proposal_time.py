"""The tuner's own CPU time for a trial, as trials grow: proposing it, and judging all anew.

The measurements are simulated. Of the million configs, nine in ten break an undeclared guard.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from autotune.records.measurements import RATE

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from simulation import Simulator, simulate
from support import toy_experiment

COUNTS, WINDOW = (15, 30, 100, 300, 1000), 9


def main() -> None:
    moments = []

    def model(task):
        if not task.round + task.repeat:
            moments.append(time.process_time())
        batch, every, *others = task.config.values()
        seconds = (1 + batch / 400) / every + sum(0.02 / x + x / 10**5 for x in others)
        return {RATE: 1 / seconds, "samples_per_step": batch / every, "updates_per_step": 1 / every}

    names = ["batch", "every", *"abcd"]
    experiment = toy_experiment(
        space={name: {"min": 1, "max": 512, "factor": 2} for name in names},
        baseline=dict.fromkeys(names, 1) | {"batch": 32, "every": 4},
        budget={"trials": COUNTS[-1] + 1},
    )
    with tempfile.TemporaryDirectory() as out:
        simulate(out, experiment, Simulator(model, noise=0.1))
    for count in COUNTS:
        print(
            f"{count:>5} trials: {1000 * median(np.diff(moments)[count - WINDOW : count]):.0f} ms"
        )


if __name__ == "__main__":
    main()
