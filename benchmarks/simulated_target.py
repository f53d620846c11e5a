"""The search for the time to a target on simulated trainers, where repeats are free.

    python benchmarks/simulated_target.py quality [SEARCHES [BUDGET]]
    python benchmarks/simulated_target.py false-gains [SEARCHES]

The budget is in multiples of the baseline's time. The simulated PPO is a rough model that was
written beside the search, so it guides development and proves nothing about real trainers.
"""

import math
import os
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import optuna
from simulated_curves import TARGET, Behaviour, CurveLearner, level
from simulation import simulate
from support import toy_experiment

from autotune.records.measurements import Config
from autotune.report.outcome import Outcome
from autotune.tuning.target.planner import plan_target_search

SPACE = {
    "envs": [1, 2, 4, 8, 16, 32, 64],
    "n_steps": [8, 16, 32, 64, 128, 256, 512, 1024, 2048],
    "batch": [32, 64, 128, 256, 512, 1024],
    "epochs": [1, 2, 4, 6, 10, 20],
    "lr": {"min": 1e-4, "max": 1e-2, "log": True},
}
BASELINES = (
    {"envs": 1, "n_steps": 2048, "batch": 64, "epochs": 10, "lr": 3e-4},
    {"envs": 4, "n_steps": 128, "batch": 128, "epochs": 4, "lr": 2.5e-4},
    {"envs": 8, "n_steps": 64, "batch": 256, "epochs": 4, "lr": 1e-3},
)
Model = Callable[[Config], Behaviour]


def simulated_ppo(seed: int) -> Model:
    """Each seed is another task, with its own costs and its own tolerance of a high rate."""
    rng = random.Random(seed)
    env_sec, act_sec, update_sec = (c * rng.lognormvariate(0, 0.6) for c in (3e-5, 3e-4, 2e-3))
    clip, data, horizon, stable = (c * rng.lognormvariate(0, 0.7) for c in (0.04, 700, 8, 3e-3))

    def behaviour(config: Config) -> Behaviour:
        envs, steps, batch, epochs, lr = (config[name] for name in SPACE)
        rollout = envs * steps
        updates = epochs * max(rollout / batch, 1)
        learn_sec = rollout * epochs * 4e-6 + updates * update_sec
        cycle_sec = rollout * (env_sec + act_sec / envs) + learn_sec
        stride = lr * updates / math.sqrt(1 + 64 / batch)
        progress = stride / (stride + clip) * rollout / (rollout + data)
        progress /= 1 + (horizon / steps) ** 2
        progress /= 1 + (lr / stable) ** 3 * (128 / batch) + (stride / clip / 15) ** 2
        seconds = 5 / progress * cycle_sec
        times = {"cycle_sec": cycle_sec, "learn_share": learn_sec / cycle_sec}
        return Behaviour(seconds, rollout / cycle_sec, updates / rollout, epochs, **times)

    return behaviour


def search(
    model: Model, baseline: Config, budget: float, noise: float, seed: int, space: Config = SPACE
) -> Outcome:
    experiment = toy_experiment(
        space=space,
        baseline=baseline,
        objectives={"time_to_target_sec": "min"},
        verify={"target_return": TARGET},
        budget={"time": budget * model(baseline).seconds},
    )
    with tempfile.TemporaryDirectory() as folder:
        backend = CurveLearner(model, noise, seed)
        return simulate(folder, experiment, backend, seed, workflow=plan_target_search)


def tpe(model: Model, baseline: Config, budget: float, noise: float, seed: int) -> Config:
    """Optuna's TPE with runs capped at twice the best, and the whole budget for tuning."""
    rng, left, best = random.Random(seed), budget * model(baseline).seconds, math.inf
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=5))
    first = {name: SPACE[name].index(own) for name, own in baseline.items() if name != "lr"}
    study.enqueue_trial({**first, "lr": baseline["lr"]})

    def config_of(params: Config) -> Config:
        return {name: own if name == "lr" else SPACE[name][own] for name, own in params.items()}

    while left > 0:
        trial = study.ask()
        for name in first:
            trial.suggest_int(name, 0, len(SPACE[name]) - 1)
        trial.suggest_float("lr", 1e-4, 1e-2, log=True)
        needed = model(config_of(trial.params)).seconds * rng.lognormvariate(0, noise)
        ran = min(needed, 2 * best)
        study.tell(trial, math.log(ran * (2 - level(ran / needed, "rises") / TARGET)))
        left, best = left - ran - 0.5, min(best, needed)
    return config_of(study.best_params)


def quality(searches: int = 30, budget: float = 10) -> None:
    ours, theirs, spent, kept = [], [], [], 0
    for seed in range(searches):
        model, baseline = simulated_ppo(seed), BASELINES[seed % len(BASELINES)]
        outcome, seconds = search(model, baseline, budget, 0.3, seed), model(baseline).seconds
        assert outcome.best
        assert outcome.target
        ours.append(seconds / model(outcome.best.config).seconds)
        theirs.append(seconds / model(tpe(model, baseline, budget, 0.3, seed)).seconds)
        spent.append(outcome.target.history.spent_sec / (budget * seconds))
        kept += outcome.best.is_baseline
    print(
        f"sooner, in the geometric mean: autotune {geometric_mean(ours):.2f}x, TPE "
        f"{geometric_mean(theirs):.2f}x; kept the baseline in {kept} of {searches}; spent "
        f"{median(spent):.0%} of the budget in the median, {min(spent):.0%} to {max(spent):.0%}"
    )


def false_gains(searches: int = 300) -> None:
    claims, space = 0, {name: SPACE[name] for name in ("envs", "epochs")}
    baseline = {name: BASELINES[0][name] for name in space}
    for seed in range(searches):
        budget = (12, 25, 50)[seed % 3]
        outcome = search(lambda _: Behaviour(10.0), baseline, budget, 0.4, seed, space)
        claims += outcome.best_pick != "baseline"
    print(f"With knobs that do nothing and 40% noise, {claims} of {searches} claimed a gain.")


if __name__ == "__main__":
    os.fsync = lambda descriptor: None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    {"quality": quality, "false-gains": false_gains}[sys.argv[1]](*map(int, sys.argv[2:]))
