"""What makes a search short: its model, early stops and the race, on simulated measurements."""

import random
from collections import Counter

import numpy as np
import pytest
from support import GPU_MACHINE, Simulator, simulate, space_of
from threadpoolctl import threadpool_info, threadpool_limits

import autotune
from autotune.analysis import pace
from autotune.analysis.pace import paces
from autotune.records import RATE, Measurement, Stage, Status
from autotune.study.surrogate import Surrogate

pytestmark = pytest.mark.usefixtures("no_fsync")

POWERS = {"min": 1, "max": 512, "factor": 2}


def line(values, **keys):
    return space_of(**{"space": {"x": list(values)}, "baseline": {"x": values[0]}, **keys})


def stopped(outcome):
    return {t.config["x"]: t.why_stopped for t in outcome.trials if t.status == "stopped_early"}


def test_the_model_extends_a_power_law_and_knows_where_it_has_not_looked():
    points = np.random.default_rng(0).uniform(0, 0.5, (12, 2))
    model = Surrogate.fit(points, 2 * points[:, 0] - points[:, 1], noise=0.02)
    mean, deviation = model.predict(np.array([[0.25, 0.25], [1.0, 0.0]]))
    assert mean == pytest.approx([0.25, 2], abs=0.15)
    assert deviation[1] > 3 * deviation[0]


def test_an_undeclared_guard_is_learnt_from_the_first_trials(tmp_path):
    def model(job):
        batch, every = job.config["batch"], job.config["every"]
        ratios = {"samples_per_step": batch / every, "updates_per_step": 1 / every}
        return {RATE: every / (1 + batch / 400) * job.config["envs"] ** 0.2, **ratios}

    knobs = dict.fromkeys(("batch", "every", "envs"), POWERS)
    space = space_of(space=knobs, baseline={"batch": 32, "every": 4, "envs": 1})
    outcome = simulate(tmp_path, space, model)
    assert outcome.best.config == {"batch": 128, "every": 16, "envs": 512}
    # A tenth of the space keeps the guard.
    assert sum(trial.feasible for trial in outcome.trials[10:]) >= 15


def test_a_region_that_runs_out_of_memory_is_learnt_although_speed_rises_towards_it(tmp_path):
    def model(job):
        batch, envs = job.config["batch"], job.config["envs"]
        return "out of memory" if batch * envs > 2**9 else batch**0.2 * envs**0.3

    space = space_of(space={"batch": POWERS, "envs": POWERS}, baseline={"batch": 1, "envs": 1})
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
    runner = Simulator(lambda job: figures[job.config["x"]], stops_early=True)
    outcome = simulate(tmp_path, line(list(figures)), runner)
    assert stopped(outcome) == {
        2: "stopped early: far behind the baseline",
        4: "stopped early: it breaks the guard on samples_per_step",
    }
    table = autotune.load(tmp_path).trials.set_index("params_x")
    assert table.loc[2, ["status", "feasible", RATE]].tolist() == ["stopped_early", True, 40]
    assert sorted(table.index[table.pareto]) == [1, 3]
    assert not any(job.cutoffs for job in runner.jobs if job.round or job.config["x"] == 1)

    lifted = simulate(tmp_path, line(list(figures), guard=False), runner)
    assert (lifted.best.config, list(stopped(lifted))) == ({"x": 4}, [2])


def test_a_slow_trial_that_keeps_the_gpu_busier_is_not_stopped(tmp_path):
    figures = {1: (100, 30), 2: (20, 90), 3: (20, 30), 4: (9, None)}

    def model(job):
        return dict(zip((RATE, "gpu_util_pct"), figures[job.config["x"]], strict=True))

    space = space_of(GPU_MACHINE, space={"x": list(figures)}, baseline={"x": 1})
    assert sorted(stopped(simulate(tmp_path, space, Simulator(model, stops_early=True)))) == [3, 4]


def test_a_stopped_trial_is_measured_in_full_when_its_better_fails(tmp_path):
    def model(job):
        return (
            "flaky" if job.config["x"] == 3 and job.round else {1: 1, 2: 30, 3: 90}[job.config["x"]]
        )

    simulate(tmp_path, line([1, 3], budget={"time": 1}), model)
    simulate(tmp_path, line([1, 3], budget={"time": 1}), model)
    runner = Simulator(model, stops_early=True)
    outcome = simulate(tmp_path, line([1, 2, 3]), runner)
    assert [bool(j.cutoffs) for j in runner.jobs if j.config["x"] == 2][:2] == [True, False]
    assert (outcome.best.config, stopped(outcome)) == ({"x": 2}, {})


def test_close_contenders_race_until_a_lucky_one_is_found_out(tmp_path):
    def model(job):
        luck = 1.3 if job.config["x"] == 3 and not job.repeat + job.round else 1
        return {1: 100, 2: 150, 3: 360, 4: 400}[job.config["x"]] * luck

    runner = Simulator(model)
    assert simulate(tmp_path, line([1, 2, 3, 4]), runner).best.config == {"x": 4}
    raced = [job for job in runner.jobs if job.repeat and job.config["x"] > 1]
    assert {(job.config["x"], job.timing.duration_sec) for job in raced} == {(3, 0.5), (4, 0.5)}


def test_a_race_is_as_long_as_the_noise_calls_for(tmp_path):
    def repeats(noise):
        runner = Simulator(lambda job: 100 * 1.05 ** job.config["x"], noise)
        simulate(tmp_path / str(noise), line(range(1, 9)), runner)
        return sum(bool(job.repeat) for job in runner.jobs if job.config["x"] > 1)

    assert repeats(0.005) <= 4
    assert repeats(0.2) == 3 * 8


def test_a_beaten_finalist_gets_no_more_rounds(tmp_path):
    def model(job):
        x, sign = job.config["x"], (-1) ** job.round
        lean = {RATE: 150 * 1.2**sign if job.round else 590, "cpu_cores": 1}
        return {1: 100, 2: lean, 3: {RATE: 600 * 1.2**sign if job.round else 600, "cpu_cores": 4}}[
            x
        ]

    runner = Simulator(model)
    simulate(tmp_path, line([1, 2, 3]), runner)
    rounds = Counter(job.config["x"] for job in runner.jobs if job.round)
    assert rounds[2] == 3 < rounds[3]


def test_a_machine_that_slows_down_does_not_hand_the_win_to_an_early_trial(tmp_path):
    runner = Simulator(
        lambda job: (100 + 3 * job.config["x"]) * (0.6 if runner.now > 9 else 1), 0.005
    )
    outcome = simulate(tmp_path, line(range(1, 25)), runner, seed=1)
    assert outcome.best.config == {"x": 24}
    assert len(outcome.baseline.explored) > 2


@pytest.mark.parametrize("slowdown", [1.0, 0.6])
def test_a_change_of_pace_is_told_from_noise(slowdown):
    rng, keys = random.Random(0), "abcd" * 10
    rates = [(1 + n % 4) * rng.lognormvariate(0, 0.05) * slowdown ** (n >= 20) for n in range(40)]
    runs = [
        Measurement({}, Stage.EXPLORE, 0, 0, Status.OK, metrics={RATE: rate}, repeat=n)
        for n, rate in enumerate(rates)
    ]
    found = paces(runs, keys)
    assert np.exp(found[22:].mean() - found[:18].mean()) == pytest.approx(slowdown, rel=0.05)


def test_a_stopped_trial_that_becomes_the_baseline_is_measured_in_full(tmp_path):
    runner = Simulator(lambda job: {1: 100, 2: 10}[job.config["x"]], stops_early=True)
    assert list(stopped(simulate(tmp_path, line([1, 2]), runner))) == [2]
    assert [trial.number for trial in autotune.load(tmp_path).study.best_trials] == [0]
    assert stopped(simulate(tmp_path, line([2, 1]), runner)) == {}


def test_under_a_time_budget_a_promoted_finalist_is_confirmed_too(tmp_path):
    def model(job):
        return {1: 100, 2: 300, 3: 90 if job.round else 900}[job.config["x"]]

    assert simulate(tmp_path, line([1, 2, 3], budget={"time": 900}), model).best.config == {"x": 2}


def test_the_tuners_linear_algebra_wakes_no_threads(tmp_path, monkeypatch):
    threads = {}

    def watched(function):
        def call(*arguments, **keywords):
            pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
            threads.setdefault(function, set()).update(pool["num_threads"] for pool in pools)
            return function(*arguments, **keywords)

        return call

    monkeypatch.setattr(pace, "null_space", watched(pace.null_space))
    monkeypatch.setattr(Surrogate, "predict", watched(Surrogate.predict))
    with threadpool_limits(2):
        simulate(tmp_path, line(range(1, 6)), Simulator(lambda job: 100, 0.2))
    assert list(threads.values()) == [{1}, {1}]
