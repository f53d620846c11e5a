"""Default searches, beside the first release's and Optuna's GP sampler, in about half an hour.

    CLEANRL=clone CLEANRL_PYTHON=python python benchmarks/live_search.py [--seed N] [CASE]...

The tuners take turns on each case, with the same space. Each time is the whole wall time. GP gets
30 warm forks of 2.5 s, with the guard as constraints, and confirms nothing. Then the picks run in
turn for 10 rounds, and each is given as a share of the fastest. Where the space has been recorded,
its recorded optimum runs with them.
"""

import argparse
import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import optuna
import yaml
from landscape import FOLDER, Landscape
from single_runs import fitted, measuring

from autotune.analysis.trials import constraints
from autotune.records.measurements import RATE, Config
from autotune.runner.tasks import SpeedTask
from autotune.space.load import load_space

ROOT = Path(__file__).resolve().parents[1]
FIRST_RELEASE = "2d0d37191df3613df0c34e82dbcbe102740aeb57"
TRIALS, ROUNDS = 30, 10


def space_keys(case: str) -> dict[str, Any]:
    if case == "quickstart":
        keys = yaml.safe_load((ROOT / "search_spaces/quickstart.yaml").read_text())
        return {key: value for key, value in keys.items() if key != "budget"}
    if case == "sb3":
        keys = yaml.safe_load((FOLDER / "sb3.yaml").read_text())
        return keys | {"command": keys["command"].replace("../..", str(ROOT))}
    script = Path(os.environ["CLEANRL"], "cleanrl/ppo.py")
    knobs = {"num_envs": [4, 8, 16, 32, 64], "num_steps": [16, 32, 64, 128]}
    knobs |= {"num_minibatches": [1, 2, 4, 8], "update_epochs": [2, 4, 8]}
    flags = " ".join(f"--{name.replace('_', '-')} {{{name}}}" for name in knobs)
    program = shlex.join([os.environ.get("CLEANRL_PYTHON", sys.executable), str(script)])
    return {
        "command": f"{program} {flags} --total-timesteps 5000000",
        "space": knobs | {"num_threads": [1, 2]},
        "baseline": {"num_envs": 4, "num_steps": 128, "num_minibatches": 4, "update_epochs": 4},
    }


def by_autotune(file: Path, source: Path, seed: int) -> Config:
    out, began = tempfile.mkdtemp(dir=file.parent), time.monotonic()
    command = [sys.executable, "-m", "autotune", "search", file, "--out", out, "--seed", str(seed)]
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "cwd": file.parent}
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(source)}, **options) as own:
        lines = [(time.monotonic() - began, line.decode()) for line in own.stderr]
    assert own.returncode == 0, lines[-5:]
    summary = json.loads(Path(out, "summary.json").read_text())
    notes = [f"{len(Path(out, 'measurements.jsonl').read_text().splitlines())} runs"]
    notes += [f"provisional at {at:.0f} s" for at, line in lines if line.startswith("Provisional")]
    ends, errors = lines[-1][0], []
    for at, line in lines:
        minutes, _, seconds = line.rpartition("[about ")[2].removesuffix(" left]\n").partition(":")
        if line.endswith(" left]\n") and ends - at > 10:
            errors.append(abs((60 * int(minutes) + int(seconds)) / (ends - at) - 1))
    notes.append(f"{sum(error <= 0.25 for error in errors)} of {len(errors)} estimates within 25%")
    notes += [f"{name} {pick['speedup']}x" for name, pick in summary["picks"].items()]
    print(f"    {'; '.join(notes)}")
    return summary["picks"].get(summary["best_pick"], summary["baseline"])["config"]


def by_gp(file: Path, seed: int) -> Config:
    loaded = load_space(file, {})
    experiment, configs, first = fitted(loaded), [], None
    knobs, baseline = experiment.space.knobs, experiment.space.baseline
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.GPSampler(seed=seed))
    study.enqueue_trial({name: knobs[name].index(baseline[name]) for name in knobs})
    with measuring(loaded) as measure:
        for _ in range(TRIALS):
            trial = study.ask()
            config = {k: own[trial.suggest_int(k, 0, len(own) - 1)] for k, own in knobs.items()}
            configs.append(config)
            run = measure(SpeedTask(config=config, seed=0, timing=experiment.timing, log_name="gp"))
            first = first or run
            metrics = run.metrics if run.ok else {RATE: 1.0}
            for constraint in constraints(experiment.request, metrics, first.metrics):
                trial.set_constraint(constraint.name, constraint.excess)
            study.tell(trial, math.log(metrics[RATE]))
    return configs[study.best_trial.number]


def true_rates(file: Path, picks: dict[str, Config]) -> dict[str, float]:
    loaded = load_space(file, {})
    experiment = fitted(loaded)
    timing = replace(experiment.timing, duration_sec=1.0)
    configs = {name: experiment.space.config(own) for name, own in picks.items()}
    rates: dict[str, list[float]] = {json.dumps(config): [] for config in configs.values()}
    with measuring(loaded) as measure:
        for seed in range(ROUNDS):
            for text, own in list(rates.items())[:: (-1) ** seed]:
                task = SpeedTask(config=json.loads(text), seed=seed, timing=timing, log_name="true")
                own.append(measure(task).rate)
    return {name: geometric_mean(rates[json.dumps(config)]) for name, config in configs.items()}


def compare(case: str, folder: Path, seed: int) -> None:
    file, picks = folder / f"{case}.json", {}
    file.write_text(json.dumps(space_keys(case)))
    tuners = {
        "autotune": lambda: by_autotune(file, ROOT, seed),
        "first release": lambda: by_autotune(file, folder / "first", seed),
        "GP": lambda: by_gp(file, seed),
    }
    for name, tune in tuners.items():
        began = time.monotonic()
        picks[name] = tune()
        print(f"{case}, {name}: {time.monotonic() - began:.0f} s, {picks[name]}", flush=True)
    if case == "sb3":
        land = Landscape(case)
        picks["recorded"] = dict(zip(land.knobs, max(land.feasible, key=land.share), strict=True))
    rates = true_rates(file, picks)
    shares = (f"{name} {rate / max(rates.values()):.0%}" for name, rate in rates.items())
    print(f"{case}: {', '.join(shares)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["cleanrl", "sb3", "quickstart"])
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        export = ["git", "-C", ROOT, "archive", "--prefix", "first/", FIRST_RELEASE, "autotune"]
        subprocess.run(["tar", "x"], input=subprocess.check_output(export), cwd=folder, check=True)
        for case in given.cases:
            compare(case, Path(folder), given.seed)


if __name__ == "__main__":
    main()
