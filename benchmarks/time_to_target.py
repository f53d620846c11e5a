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
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import median

import optuna

import autotune
from autotune.analysis.time_ratio import time_ratio
from autotune.hardware.inventory import describe_machine
from autotune.records import Config, Ending, Goal, Learning, Stage
from autotune.space.load import Loaded, load_space
from autotune.store import open_journal
from autotune.study.jobs import make_job
from autotune.study.verify import SMOOTHED_EPISODES
from autotune.trial.runner import LocalRunner

SPACES = Path(__file__).parents[1] / "search_spaces" / "sb3"
CASES = ("dqn", "ppo", "ppo_acrobot")
FRESH_SEEDS = (70_001, 71_001, 72_001, 73_001, 74_001)
PLAIN_STEPS, PLAIN_TIMEOUT_SEC = 4_096, 15


def plain_study(loaded: Loaded) -> Config:
    space = loaded.space
    points = (dict(zip(space.knobs, v, strict=True)) for v in product(*space.knobs.values()))
    configs = [space.config(point) for point in points]
    values = {name: sorted({config[name] for config in configs}) for name in configs[0]}

    def steps_per_sec(trial: optuna.Trial) -> float:
        config = {name: trial.suggest_categorical(name, own) for name, own in values.items()}
        run = space.invocation(config, 0, Path(), speed_trial=False)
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
    study.optimize(steps_per_sec, n_trials=space.request.budget.trials)
    return study.best_params


def train_afresh(loaded: Loaded, configs: dict[str, Config]) -> dict[str, list[Learning]]:
    settings, names = loaded.space.request.verify, list(configs)
    goal = Goal(settings.target_return, settings.time, SMOOTHED_EPISODES)
    runs: dict[str, list[Learning]] = {name: [] for name in names}
    with (
        tempfile.TemporaryDirectory() as folder,
        open_journal(Path(folder), loaded.space, loaded.trainer, 0) as journal,
        contextlib.closing(LocalRunner(loaded.trainer, (), Path(folder))) as runner,
    ):
        for index, seed in enumerate(FRESH_SEEDS):
            for name in names[index % 3 :] + names[: index % 3]:
                job = make_job(journal, configs[name], Stage.VERIFY, index, seed, name)
                done = runner.measure(replace(job, goal=goal))
                runs[name].append(run := done.learning)
                print(
                    f"  seed {seed}, {name}: {run.ending} at {run.seconds:.1f} s,",
                    f"{run.steps:,} steps",
                    done.reason,
                    done.disturbance,
                    flush=True,
                )
    return runs


def times(runs: list[Learning], startup: bool = False) -> list[tuple[float, float]]:
    ends = [(run.seconds + startup * run.startup_sec, run.ending is Ending.REACHED) for run in runs]
    return [(seconds, seconds if reached else math.inf) for seconds, reached in ends]


def case(name: str, out: Path) -> None:
    file = SPACES / f"{name}.yaml"
    loaded = load_space(file, {}, describe_machine())
    marks = [time.monotonic()]
    autotune.search(file, out=out)
    marks.append(time.monotonic())
    best = autotune.verify(out).best
    marks.append(time.monotonic())
    plain = plain_study(loaded)
    search_sec, verify_sec = marks[1] - marks[0], marks[2] - marks[1]
    print(
        f"{name}: search {search_sec:.0f} s, verify {verify_sec:.0f} s, "
        f"plain Optuna {time.monotonic() - marks[2]:.0f} s",
        flush=True,
    )
    print(" ", json.loads((out / "summary.json").read_text())["verify"])

    configs = {"baseline": loaded.space.baseline, "autotune": best, "optuna": plain}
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
