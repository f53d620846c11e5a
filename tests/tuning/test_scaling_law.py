"""What the search concludes from how configs train, on simulated trainers."""

from pathlib import Path

import numpy as np
import pytest
from simulated_curves import TARGET, Behaviour, CurveLearner
from simulation import simulate
from support import toy_experiment

from autotune.store.run import read_run
from autotune.tuning.target.history import History
from autotune.tuning.target.planner import plan_target_search
from autotune.tuning.target.speeds import SpeedModel

SPACE = {
    "num_envs": [1, 2, 4, 8, 16, 32, 64],
    "epochs": [1, 2, 4, 8, 16],
    "lr": {"min": 1e-4, "max": 1e-2, "log": True},
}
BASELINE = {"num_envs": 4, "epochs": 4, "lr": 3e-4}


def trainer(unstable_rate):
    def behaviour(config):
        envs, updates, rate = config["num_envs"], config["epochs"] / 128, config["lr"]
        steps = (5000 + 400 * envs + 0.15 / (rate * updates)) * (1 + (rate / unstable_rate) ** 2)
        learn_sec = 0.003 * updates
        step_sec = 2e-5 + 5e-4 / envs + learn_sec
        times = {"cycle_sec": 64 * envs * step_sec, "learn_share": learn_sec / step_sec}
        return Behaviour(steps * step_sec, 1 / step_sec, updates, 128 * updates, **times)

    return behaviour


def search(backend, budget, **keys):
    goal = {"objectives": {"time_to_target_sec": "min"}, "verify": {"target_return": TARGET}}
    keys = {"space": SPACE, "baseline": BASELINE, **keys}
    experiment = toy_experiment(budget={"time": budget}, **goal, **keys)
    return simulate("run", experiment, backend, workflow=plan_target_search)


def test_a_higher_rate_is_traded_for_fewer_updates():
    model = trainer(unstable_rate=0.03)
    best = search(CurveLearner(model, 0.1, startup_sec=0.2), 50).best.config
    assert best["lr"] > 10 * BASELINE["lr"]
    assert best["epochs"] < BASELINE["epochs"]
    assert model(BASELINE).seconds > 4 * model(best).seconds


def test_the_runs_overrule_the_guess_that_a_high_rate_is_best():
    model = trainer(unstable_rate=0.002)
    best = search(CurveLearner(model, 0.1), 100).best.config
    assert best["lr"] < 0.002
    assert model(BASELINE).seconds > 1.5 * model(best).seconds


def test_an_env_that_slows_as_the_agent_learns_is_not_blamed_on_the_knobs():
    def early(config):
        collect_sec, learn_sec = 1e-4 + 1e-3 / config["num_envs"], 1e-5 * config["epochs"]
        step_sec = collect_sec + learn_sec
        return Behaviour(50_000 * step_sec, 1 / step_sec, learn_share=learn_sec / step_sec)

    def late(config):
        given = early(config)
        slower = 1 + 5e-4 * given.rate
        changes = {"rate": given.rate / slower, "learn_share": given.learn_share / slower}
        return given._replace(seconds=given.seconds * slower, **changes)

    class SlowsDown(CurveLearner):
        def measure(self, task):
            self.model = early if task.goal.speed_only else late
            return super().measure(task)

    space = {name: SPACE[name] for name in ("num_envs", "epochs")}
    keys = {"space": space, "baseline": {"num_envs": 1, "epochs": 4}}
    history = search(SlowsDown(None), 1000, **keys).target.history
    speeds = SpeedModel(history, history.space.knobs, [])
    configs = [{"num_envs": envs, "epochs": 4} for envs in (1, 8, 64)]
    real = [late(config).rate / late(configs[0]).rate for config in configs]
    assert np.exp(speeds.changes(configs).speed) == pytest.approx(real, rel=0.2)


@pytest.mark.parametrize(("scale", "best"), [(2e5, [1 / 32, 1 / 16]), (-8e3, [0.25, 0.5])])
def test_exploration_is_shortened_only_where_the_runs_bear_that_out(scale, best):
    def model(config):
        fraction = config["exploration_fraction"]
        steps = 1e4 + (scale * fraction if scale > 0 else -scale / fraction)
        rate = 5000 * config["num_envs"] ** 0.5
        return Behaviour(steps / rate, rate)

    space = {"num_envs": [1, 2, 4, 8], "exploration_fraction": [0.5 / 2**n for n in range(5)]}
    keys = {"space": space, "baseline": {"num_envs": 1, "exploration_fraction": 0.5}}
    assert search(CurveLearner(model, 0.1), 200, **keys).best.config["exploration_fraction"] in best


@pytest.mark.parametrize(("harmful_tau", "best"), [(1, [0.04, 0.08]), (0.01, [0.005, 0.01])])
def test_soft_updates_are_quickened_only_where_the_runs_bear_that_out(harmful_tau, best):
    def model(config):
        tau, updates = config["tau"], 1 / config["num_envs"]
        steps = (3000 + (500 + 8 / tau) / updates) * (1 + (tau / harmful_tau) ** 2)
        step_sec = 2e-4 + 2e-3 * updates
        return Behaviour(steps * step_sec, 1 / step_sec, updates, 256 * updates)

    space = {"num_envs": [1, 2, 4, 8], "tau": [0.005 * 2**n for n in range(5)]}
    keys = {"space": space, "baseline": {"num_envs": 1, "tau": 0.005}}
    assert search(CurveLearner(model, 0.1), 300, **keys).best.config["tau"] in best


def test_a_count_of_workers_may_be_zero():
    def model(config):
        speed = 1 + config["num_workers"]
        return Behaviour(10 / speed, 1000 * speed)

    keys = {"space": {"num_workers": [0, 1, 2, 4]}, "baseline": {"num_workers": 0}}
    assert search(CurveLearner(model), 200, **keys).best.config == {"num_workers": 4}


def speed_after_screening(model, slow_round, space, baseline, config):
    """The predicted speed of a config over the baseline's, from the first run for each knob."""

    class BusyOnce(CurveLearner):
        def measure(self, task):
            factor = 1.7 if task.round == slow_round else 1
            self.model = lambda own: model(own)._replace(rate=model(own).rate / factor)
            return super().measure(task)

    with pytest.raises(KeyboardInterrupt):
        search(BusyOnce(None, stop_after=1 + len(space)), 300, space=space, baseline=baseline)
    history = History(read_run(Path("run")))
    known = [trial.config for trial in history.trials]
    return np.exp(SpeedModel(history, history.space.knobs, known).changes([config]).speed[0])


def collector(config):
    collect_sec, learn_sec = 6e-5 + 4e-4 / config["num_envs"], 1e-5 * config["epochs"]
    step_sec = collect_sec + learn_sec
    return Behaviour(5.0, 1 / step_sec, config["epochs"] / 256, learn_share=learn_sec / step_sec)


@pytest.mark.parametrize("slow_round", [None, 2])
def test_speed_levels_off_with_the_envs_and_a_busy_moment_is_blamed_on_no_knob(slow_round):
    space = {"n_steps": [32, 256, 2048], "epochs": [1, 4], "num_envs": SPACE["num_envs"]}
    baseline = {"n_steps": 2048, "epochs": 4, "num_envs": 1}
    config = {"n_steps": 32, "epochs": 4, "num_envs": 64}
    predicted = speed_after_screening(collector, slow_round, space, baseline, config)
    assert predicted == pytest.approx(collector(config).rate / collector(baseline).rate, rel=0.2)
