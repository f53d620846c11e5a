"""Real searches of the recorded spaces, with autotune's defaults, in about 4 minutes each.

    python benchmarks/live_search.py [--seed N] [dqn | sb3 | impala | optuna]...

For each: when it first measured a config that the recording puts within 5% of the optimum, and the
time that an explored trial took beyond its warm-up and duration, from the end of the one before.

`optuna` is a plain TPE study of the SB3 script under the same guard, with a cold process of about
10 s for each of 30 trials.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median

import optuna
from landscape import FOLDER, Landscape
from single_runs import fitted, measuring

from autotune.config.load import LoadedSpace, load_space
from autotune.execution.tasks import SpeedTask
from autotune.operations import run_search
from autotune.records import RATE, Config, Measurement, Status
from autotune.workflows.constraints import constraints

NEAR, COLD_SEC, TRIALS = 0.95, 10, 30
COLD_START = """
import torch
weight = torch.zeros(1, requires_grad=True)
weight.sum().backward()
torch.optim.Adam([weight]).step()
import os; os._exit(0)
"""


class Stopwatch:
    def __init__(self) -> None:
        self.start, self.ends = time.monotonic(), []

    def notice(self, message) -> None:
        pass

    def started(self, progress) -> None:
        pass

    def finished(self, line, measurement) -> None:
        self.ends.append((time.monotonic() - self.start, measurement))


def cold_start_sec() -> float:
    """To torch's first optimiser step."""
    start = time.monotonic()
    subprocess.run([sys.executable, "-c", COLD_START], check=True)
    return time.monotonic() - start


def fresh_run(loaded: LoadedSpace, config: Config, seconds: float) -> Measurement:
    timing = replace(fitted(loaded).timing, duration_sec=seconds)
    with measuring(loaded) as measure:
        return measure(SpeedTask(config=config, seed=0, timing=timing, log_name="run", round=1))


def time_to_near(land: Landscape, watch: Stopwatch) -> str:
    shares = [(land.share(land.point(run.config)), at) for at, run in watch.ends]
    best, at = max(shares, key=lambda pair: (min(pair[0], NEAR), -pair[1]))
    return f"{best:.0%} of the optimum first measured at {at:.0f} s of {watch.ends[-1][0]:.0f} s"


def by_autotune(name: str, seed: int) -> None:
    land, watch = Landscape(name), Stopwatch()
    with tempfile.TemporaryDirectory() as out:
        _, outcome = run_search(load_space(FOLDER / f"{name}.yaml", {}), Path(out), watch, seed)
    best, timing = outcome.best, outcome.experiment.timing
    share = land.share(land.point(best.config))
    print(f"{name}: {time_to_near(land, watch)}; {len(watch.ends)} runs; the pick has {share:.0%}")

    # A trial that was stopped early would flatter the figure, so it counts with what it measured.
    extra_sec = [
        at - before - timing.warmup_sec - min(run.measured_sec, timing.duration_sec)
        for (before, _), (at, run) in zip(watch.ends, watch.ends[1:], strict=False)
        if run.ok and not any(run.slot)
    ]
    cold_sec = median(cold_start_sec() for _ in range(3))
    stopped = sum(trial.status is Status.STOPPED_EARLY for trial in outcome.trials)
    print(
        f"  beyond warm-up and duration: median {median(extra_sec):.3f} s, "
        f"{median(extra_sec) / cold_sec:.1%} of a cold start of {cold_sec:.2f} s; "
        f"mean {fmean(extra_sec):.2f} s; {stopped} trials stopped early",
        flush=True,
    )


def by_optuna(seed: int) -> None:
    land = Landscape("sb3")
    loaded = load_space(FOLDER / "sb3.yaml", {})
    space, knobs, watch = land.space, land.space.knobs, Stopwatch()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.enqueue_trial({name: knobs[name].index(space.baseline[name]) for name in knobs})
    for _ in range(TRIALS):
        trial = study.ask()
        config = {
            name: own[trial.suggest_int(name, 0, len(own) - 1)] for name, own in knobs.items()
        }
        run = fresh_run(loaded, config, COLD_SEC - land.cold_start_sec - 1)
        watch.finished("", run)
        for constraint in constraints(
            land.experiment.request, run.metrics, watch.ends[0][1].metrics
        ):
            trial.set_constraint(constraint.name, constraint.excess)
        study.tell(trial, math.log(run.metrics[RATE]))
    share = land.share(land.point(watch.ends[study.best_trial.number][1].config))
    print(f"plain Optuna on sb3: {time_to_near(land, watch)}; the pick has {share:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["dqn", "impala", "sb3", "optuna"])
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for case in given.cases:
        by_optuna(given.seed) if case == "optuna" else by_autotune(case, given.seed)


if __name__ == "__main__":
    main()
