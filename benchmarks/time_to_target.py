"""The headline: how much sooner does the recommended config learn? About 15 minutes a case.

For each case, on an unmodified Stable-Baselines3 script:

1. ``autotune search``, then ``autotune verify``.
2. A plain Optuna study (TPE) with as many trials, which times the script over a fixed count of
   steps. It has the same knobs and values, with the derived ones as knobs of their own.
3. The baseline and both recommendations train on seeds that neither has seen, interleaved.
"""

import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import median

import optuna
from single_runs import fitted, measuring

import autotune
from autotune.config.experiment import Experiment
from autotune.config.load import LoadedSpace, load_space
from autotune.execution.tasks import LearningTask
from autotune.records import Config, Ending, Goal, LearningResult
from autotune.stats.time_ratio import time_ratio
from autotune.workflows.verify.planner import SMOOTHED_EPISODES

SPACES = Path(__file__).parents[1] / "search_spaces" / "sb3"
CASES = ("dqn", "ppo", "ppo_acrobot")
FRESH_SEEDS = (70_001, 71_001, 72_001, 73_001, 74_001)
PLAIN_STEPS, PLAIN_TIMEOUT_SEC = 4_096, 15


def plain_study(experiment: Experiment) -> Config:
    space = experiment.space
    points = (dict(zip(space.knobs, v, strict=True)) for v in product(*space.knobs.values()))
    configs = [space.config(point) for point in points]
    values = {name: sorted({config[name] for config in configs}) for name in configs[0]}

    def steps_per_sec(trial: optuna.Trial) -> float:
        config = {name: trial.suggest_categorical(name, own) for name, own in values.items()}
        run = experiment.invocation(config, 0, Path(), speed_trial=False)
        argv, environ = [*run.argv, "--steps", str(PLAIN_STEPS)], os.environ | run.environ
        start = time.monotonic()
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(
                argv,
                env=environ,
                cwd=SPACES,
                timeout=PLAIN_TIMEOUT_SEC,
                capture_output=True,
                check=True,
            )
        return PLAIN_STEPS / (time.monotonic() - start)

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(steps_per_sec, n_trials=experiment.request.budget.trials)
    return study.best_params


def train_afresh(
    loaded: LoadedSpace, configs: dict[str, Config]
) -> dict[str, list[LearningResult]]:
    settings, names = loaded.request.verify, list(configs)
    goal = Goal(settings.target_return, settings.time, SMOOTHED_EPISODES)
    runs: dict[str, list[LearningResult]] = {name: [] for name in names}
    timing = fitted(loaded).timing
    with measuring(loaded) as measure:
        for index, seed in enumerate(FRESH_SEEDS):
            for name in names[index % 3 :] + names[: index % 3]:
                task = LearningTask(
                    config=configs[name], seed=seed, timing=timing, log_name=name, goal=goal
                )
                done = measure(task)
                runs[name].append(run := done.learning)
                print(
                    f"  seed {seed}, {name}: {run.ending} at {run.seconds:.1f} s,",
                    f"{run.steps:,} steps",
                    done.reason,
                    done.disturbance,
                    flush=True,
                )
    return runs


def times(runs: list[LearningResult], startup: bool = False) -> list[tuple[float, float]]:
    ends = [(run.seconds + startup * run.startup_sec, run.ending is Ending.REACHED) for run in runs]
    return [(seconds, seconds if reached else math.inf) for seconds, reached in ends]


def case(name: str, out: Path) -> None:
    file = SPACES / f"{name}.yaml"
    loaded = load_space(file, {})
    marks = [time.monotonic()]
    autotune.search(file, out=out)
    marks.append(time.monotonic())
    best = autotune.verify(out).best
    marks.append(time.monotonic())
    plain = plain_study(fitted(loaded))
    search_sec, verify_sec = marks[1] - marks[0], marks[2] - marks[1]
    print(
        f"{name}: search {search_sec:.0f} s, verify {verify_sec:.0f} s, "
        f"plain Optuna {time.monotonic() - marks[2]:.0f} s",
        flush=True,
    )
    print(" ", json.loads((out / "summary.json").read_text())["verify"])

    configs = {"baseline": fitted(loaded).space.baseline, "autotune": best, "optuna": plain}
    runs = train_afresh(loaded, configs)
    for who, own in runs.items():
        reached = sum(run.ending is Ending.REACHED for run in own)
        rate = median(run.steps / run.seconds for run in own)
        seconds = median(most for _, most in times(own))
        print(f"  {who} {configs[who]}: {rate:,.0f} steps/s, {reached} reached, in {seconds:.1f} s")
        for startup in (False, True) if who != "baseline" else ():
            ratio = time_ratio(times(own, startup), times(runs["baseline"], startup))
            print(f"    {'with' if startup else 'without'} start-up: {ratio}", flush=True)


def main() -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    Path("results").mkdir(exist_ok=True)
    for name in sys.argv[1:] or CASES:
        case(name, Path(tempfile.mkdtemp(prefix=f"{name}-", dir="results")))


if __name__ == "__main__":
    main()
