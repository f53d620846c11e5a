"""What makes a search short: its model, early stops and the race, on simulated measurements."""

from collections import Counter

import optuna
import pytest
from simulation import Simulator, simulate
from support import GPU_MACHINE, toy_experiment
from threadpoolctl import threadpool_info, threadpool_limits

import autotune
from autotune.records.measurements import RATE
from autotune.stats import drift
from autotune.stats.gaussian_process import GaussianProcess

pytestmark = pytest.mark.usefixtures("no_fsync")

POWERS = {"min": 1, "max": 512, "factor": 2}


def line(values, **keys):
    return toy_experiment(**{"space": {"x": list(values)}, "baseline": {"x": values[0]}, **keys})


def stopped(outcome):
    return {t.config["x"]: t.why_stopped for t in outcome.trials if t.status == "stopped_early"}


def test_an_undeclared_guard_is_learnt_from_the_first_trials(tmp_path):
    def model(task):
        batch, every = task.config["batch"], task.config["every"]
        ratios = {"samples_per_step": batch / every, "updates_per_step": 1 / every}
        return {RATE: every / (1 + batch / 400) * task.config["envs"] ** 0.2, **ratios}

    knobs = dict.fromkeys(("batch", "every", "envs"), POWERS)
    space = toy_experiment(space=knobs, baseline={"batch": 32, "every": 4, "envs": 1})
    outcome = simulate(tmp_path, space, model)
    assert outcome.best.config == {"batch": 128, "every": 16, "envs": 512}
    # A tenth of the space keeps the guard.
    assert sum(trial.feasible for trial in outcome.trials[5:]) >= 0.75 * len(outcome.trials[5:]) > 0


def test_a_region_that_runs_out_of_memory_is_learnt_although_speed_rises_towards_it(tmp_path):
    def model(task):
        batch, envs = task.config["batch"], task.config["envs"]
        return "out of memory" if batch * envs > 2**9 else batch**0.2 * envs**0.3

    space = toy_experiment(
        space={"batch": POWERS, "envs": POWERS},
        baseline={"batch": 1, "envs": 1},
        budget={"trials": 30},
    )
    outcome = simulate(tmp_path, space, model)
    assert outcome.best.config == {"batch": 1, "envs": 512}
    # Every config that promises more than the pick fails, and still most trials go elsewhere.
    assert sum(bool(trial.failure) for trial in outcome.trials) < 15


def test_a_trial_far_behind_or_outside_the_guard_is_stopped_and_kept_off_the_front(tmp_path):
    figures = {
        1: {RATE: 100},
        2: {RATE: 40},
        3: {RATE: 40, "cpu_cores": 0.5},  # slow, but on the front
        4: {RATE: 900, "samples_per_step": 1},
        5: {RATE: 120, "samples_per_step": 7},  # too close to the bound to tell early
        6: {RATE: 60},
    }
    backend = Simulator(lambda task: figures[task.config["x"]], stops_early=True)
    outcome = simulate(tmp_path, line(list(figures)), backend)
    assert stopped(outcome) == {
        2: "stopped early: far behind the baseline",
        4: "stopped early: it breaks the guard on samples_per_step",
    }
    table = autotune.load(tmp_path).trials.set_index("params_x")
    assert table.loc[2, ["status", "feasible", RATE]].tolist() == ["stopped_early", True, 40]
    assert sorted(table.index[table.pareto]) == [1, 3]
    assert not any(task.cutoffs for task in backend.tasks if task.round or task.config["x"] == 1)

    lifted = simulate(tmp_path, line(list(figures), guard=False), backend)
    assert (lifted.best.config, list(stopped(lifted))) == ({"x": 4}, [2])


def test_a_slow_trial_that_keeps_the_gpu_busier_is_not_stopped(tmp_path):
    figures = {1: (100, 30), 2: (20, 90), 3: (20, 30), 4: (9, None)}

    def model(task):
        return dict(zip((RATE, "gpu_util_pct"), figures[task.config["x"]], strict=True))

    space = toy_experiment(GPU_MACHINE, space={"x": list(figures)}, baseline={"x": 1})
    assert sorted(stopped(simulate(tmp_path, space, Simulator(model, stops_early=True)))) == [3, 4]


def test_a_stopped_trial_is_measured_in_full_when_its_better_fails(tmp_path):
    def model(task):
        return (
            "flaky"
            if task.config["x"] == 3 and task.round
            else {1: 1, 2: 30, 3: 90}[task.config["x"]]
        )

    simulate(tmp_path, line([1, 3], budget={"time": 1}), model)
    simulate(tmp_path, line([1, 3], budget={"time": 1}), model)
    backend = Simulator(model, stops_early=True)
    outcome = simulate(tmp_path, line([1, 2, 3]), backend)
    assert [bool(j.cutoffs) for j in backend.tasks if j.config["x"] == 2][:2] == [True, False]
    assert (outcome.best.config, stopped(outcome)) == ({"x": 2}, {})


def test_close_trials_race_until_a_lucky_one_is_found_out(tmp_path):
    def model(task):
        luck = 1.3 if task.config["x"] == 3 and not task.repeat + task.round else 1
        return {1: 100, 2: 150, 3: 360, 4: 400}[task.config["x"]] * luck

    backend = Simulator(model)
    space = line([1, 2, 3, 4], measure={"duration": 2})
    assert simulate(tmp_path, space, backend).best.config == {"x": 4}
    raced = [task for task in backend.tasks if task.repeat and task.config["x"] > 1]
    assert {(task.config["x"], task.timing.duration_sec) for task in raced} == {(3, 0.5), (4, 0.5)}


def test_one_very_lucky_run_does_not_end_the_race(tmp_path):
    def model(task):
        luck = 2 if task.config["x"] == 3 and not task.repeat + task.round else 1
        return {1: 100, 2: 150, 3: 280, 4: 400}[task.config["x"]] * luck

    backend = Simulator(model)
    assert simulate(tmp_path, line([1, 2, 3, 4]), backend).best.config == {"x": 4}
    assert {task.config["x"] for task in backend.tasks if task.round} == {1, 4}


def test_a_race_is_as_long_as_the_noise_calls_for(tmp_path):
    def repeats(noise):
        backend = Simulator(lambda task: 100 * 1.05 ** task.config["x"], noise, seconds=1.0)
        simulate(tmp_path / str(noise), line(range(1, 9)), backend)
        return sum(bool(task.repeat) for task in backend.tasks if task.config["x"] > 1)

    assert repeats(0.005) <= 4
    assert repeats(0.2) == 2 * 8


def test_a_beaten_finalist_gets_no_more_rounds(tmp_path):
    def model(task):
        x, sign = task.config["x"], (-1) ** task.round
        lean = {RATE: 150 * 1.2**sign if task.round else 590, "cpu_cores": 1}
        return {1: 100, 2: lean, 3: {RATE: 600 * 1.2**sign if task.round else 600, "cpu_cores": 4}}[
            x
        ]

    backend = Simulator(model)
    simulate(tmp_path, line([1, 2, 3]), backend)
    rounds = Counter(task.config["x"] for task in backend.tasks if task.round)
    assert rounds[2] == 3 < rounds[3]


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize("from_sec", [7, 9])
def test_a_machine_that_slows_down_does_not_hand_the_win_to_an_early_trial(
    tmp_path, from_sec, seed
):
    backend = Simulator(
        lambda task: (100 + 3 * task.config["x"]) * (0.6 if backend.now > from_sec else 1), 0.005
    )
    outcome = simulate(tmp_path, line(range(1, 25)), backend, seed=seed)
    assert outcome.best.config["x"] >= 23  # within 2% of the best
    assert len(outcome.baseline.explored) > 1


def test_a_stopped_trial_that_becomes_the_baseline_is_measured_in_full(tmp_path):
    backend = Simulator(lambda task: {1: 100, 2: 10}[task.config["x"]], stops_early=True)
    assert list(stopped(simulate(tmp_path, line([1, 2]), backend))) == [2]
    assert [trial.number for trial in autotune.load(tmp_path).study.best_trials] == [0]
    assert stopped(simulate(tmp_path, line([2, 1]), backend)) == {}


def test_under_a_time_budget_a_promoted_finalist_is_confirmed_too(tmp_path):
    def model(task):
        return {1: 100, 2: 300, 3: 90 if task.round else 900}[task.config["x"]]

    assert simulate(tmp_path, line([1, 2, 3], budget={"time": 900}), model).best.config == {"x": 2}


def test_the_tuners_linear_algebra_wakes_no_threads(tmp_path, monkeypatch):
    threads = {}

    def watched(function):
        def call(*arguments, **keywords):
            pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
            threads.setdefault(function, set()).update(pool["num_threads"] for pool in pools)
            return function(*arguments, **keywords)

        return call

    monkeypatch.setattr(drift, "null_space", watched(drift.null_space))
    monkeypatch.setattr(GaussianProcess, "predict", watched(GaussianProcess.predict))
    with threadpool_limits(2):
        simulate(tmp_path, line(range(1, 6)), Simulator(lambda task: 100, 0.2))
    assert list(threads.values()) == [{1}, {1}]


def test_the_trial_that_optuna_hands_out_is_the_trial_that_runs(tmp_path, monkeypatch):
    asked, ask = [], optuna.Study.ask

    def watched(study, *arguments):
        trial = ask(study, *arguments)
        asked.append(trial.params["x"])
        return trial

    monkeypatch.setattr(optuna.Study, "ask", watched)
    backend = Simulator(lambda task: task.config["x"])
    simulate(tmp_path, line(range(10, 200, 10), budget={"trials": 8}), backend)
    explored = [task.config["x"] for task in backend.tasks if not task.round + task.repeat]
    assert (len(explored), explored) == (8, [10, *asked])
