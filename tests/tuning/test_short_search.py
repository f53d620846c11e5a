"""A default search: its first trials, its end, its timings, its front and its safe pick."""

from dataclasses import replace

import optuna
import pytest
from simulation import Recorder, SimulatedCluster, Simulator, simulate
from support import GPU_MACHINE, QUICK, toy_experiment
from toys import paced

import autotune
from autotune.records.measurements import RATE, Timeline

pytestmark = pytest.mark.usefixtures("no_fsync")

PPO = {
    "space": {
        "num_envs": [1, 4, 16, 64],
        "num_steps": [32, 128, 512, 2048],
        "num_minibatches": [1, 2, 4, 8, 16],
        "update_epochs": [2, 4, 8],
    },
    "baseline": {"num_envs": 4, "num_steps": 128, "num_minibatches": 4, "update_epochs": 4},
}


def ppo(task):
    envs, steps, minibatches, epochs = task.config.values()
    updates = epochs * minibatches / (envs * steps)
    rate = 1e6 / (10 + 300 / envs + 2000 * updates + 2 * epochs)
    return {RATE: rate, "updates_per_step": updates, "samples_per_step": epochs}


class Forking(Simulator):
    """Its first run starts cold, as does any that must. Forks have ``fork_factor`` of the speed."""

    fork_factor, timeline = 1.0, None

    def measure(self, task):
        is_fork = bool(self.tasks) and not task.starts_cold
        timing = task.timing
        self.seconds = timing.warmup_sec + timing.duration_sec + (0.1 if is_fork else 3)
        run = super().measure(task)
        rate = run.rate * (self.fork_factor if is_fork else 1)
        metrics = run.metrics | {RATE: rate}
        return replace(run, warm_start=is_fork, metrics=metrics, timeline=self.timeline)


def line(values=(1, 2, 3, 4), **keys):
    return toy_experiment(space={"x": list(values)}, baseline={"x": values[0]}, **keys)


def test_a_default_search_stops_by_itself_with_both_picks_confirmed(tmp_path):
    backend, listener = Forking(ppo, noise=0.02), Recorder()
    outcome = simulate(tmp_path, toy_experiment(**PPO), backend, listener=listener)
    assert len(outcome.trials) < 20 and backend.now < 45
    assert "unfinished" not in [finding.code for finding in outcome.findings]
    fastest, same = outcome.picks["fastest"], outcome.picks["same_training"]
    assert (fastest.config["num_envs"], fastest.ratios["updates_per_step"]) == (64, 1 / 128)
    assert same.config == {
        **PPO["baseline"],
        "num_envs": 64,
        "num_steps": 32,
        "num_minibatches": 16,
    }
    assert same.speedup.is_gain
    assert f"The safer pick same_training has {same.speedup.ratio:.2f}x" in outcome.answer.detail

    again = Forking(ppo)
    simulate(tmp_path, toy_experiment(**PPO), again)
    assert again.tasks == []
    assert len(simulate(tmp_path, toy_experiment(**PPO, budget={"trials": 25}), again).trials) == 25


def test_the_knobs_names_choose_the_first_trials(tmp_path):
    for seed in range(3):
        space = toy_experiment(**PPO, budget={"trials": 3})
        baseline, first, second = simulate(tmp_path / str(seed), space, ppo, seed).trials
        assert first.feasible and first.rate > 2 * baseline.rate
        assert second.ratios == baseline.ratios and second.rate > baseline.rate


def test_names_that_mislead_cost_only_a_few_trials(tmp_path):
    def model(task):
        return 1000 / task.config["num_envs"] ** 0.3 / task.config["train_freq"] ** 0.2

    knobs = {name: [1, 2, 4, 8, 16, 32, 64] for name in ("num_envs", "train_freq")}
    space = toy_experiment(space=knobs, baseline=dict.fromkeys(knobs, 8))
    assert simulate(tmp_path, space, model).best.config == dict.fromkeys(knobs, 1)


def test_same_training_is_the_baseline_if_no_such_config_is_faster_and_absent_if_unknown(tmp_path):
    def model(task):
        return {RATE: 100 * task.config["x"], "updates_per_step": 1 / task.config["x"]}

    assert simulate(tmp_path / "a", line(), model).picks["same_training"].is_baseline
    unseen = simulate(tmp_path / "b", line(), lambda task: model(task) | {"samples_per_step": None})
    assert "same_training" not in unseen.picks


def test_a_search_does_not_stop_by_itself_while_nothing_meets_the_limits(tmp_path):
    outcome = simulate(tmp_path, toy_experiment(**PPO, limits={"cpu_cores": {"max": 0.5}}), ppo)
    assert (len(outcome.trials), outcome.answer.headline) == (30, "Nothing to recommend")


def test_a_trial_with_the_same_training_is_not_stopped_for_being_behind_one_without(tmp_path):
    figures = {1: (100, 1), 2: (900, 0.25), 3: (150, 1), 4: (150, 0.5)}

    def model(task):
        return dict(zip((RATE, "updates_per_step"), figures[task.config["x"]], strict=True))

    simulate(tmp_path, line([1, 2]), model)
    outcome = simulate(tmp_path, line(), Simulator(model, stops_early=True))
    assert [trial.config["x"] for trial in outcome.trials if trial.why_stopped] == [4]
    assert outcome.picks["same_training"].config == {"x": 3}


def timings(backend):
    return {(bool(t.round), t.timing.warmup_sec, t.timing.duration_sec) for t in backend.tasks[1:]}


def test_runs_are_short_unless_the_user_wrote_otherwise_or_the_baseline_pauses(tmp_path):
    def searched(name, timeline=None, **keys):
        backend = Forking(lambda task: 100 * task.config["x"])
        backend.timeline = timeline
        simulate(tmp_path / name, line(**keys), backend)
        return timings(backend)

    assert searched("default") == {(False, 0.2, 0.5), (True, 0.2, 1.0)}
    racing = (False, 0.5, 0.75)
    assert searched("written", measure={"duration": 3}) == {(False, 0.5, 3), racing, (True, 0.5, 3)}
    assert searched("warm", measure={"warmup": 1}) == {(False, 1, 0.5), (True, 1, 1.0)}
    pausing = Timeline((0, 0.5, 1, 2.5, 3), (0, 50, 100, 110, 160), 1, 0.0, 10)
    assert searched("pausing", pausing) == {(False, 0.5, 2), (False, 0.5, 0.5), (True, 0.5, 2)}


@pytest.mark.parametrize(
    ("fork_factor", "keys", "is_cold"),
    [(1, {}, False), (1.5, {}, True), (1, {"limits": {"ram_gib": {"max": 4}}}, True)],
)
def test_confirmation_starts_cold_only_where_a_fork_differs(tmp_path, fork_factor, keys, is_cold):
    backend = Forking(lambda task: 100 + task.config["x"], noise=0.05)
    backend.fork_factor = fork_factor
    simulate(tmp_path, line(range(1, 40), **keys), backend)
    assert {task.starts_cold for task in backend.tasks if task.round} == {is_cold}


def test_one_slow_first_run_does_not_make_the_confirmation_start_cold(tmp_path):
    def model(task):
        return (100 + task.config["x"]) * (0.6 if len(backend.tasks) == 1 else 1)

    backend = Forking(model, noise=0.01)
    simulate(tmp_path, line(range(1, 40)), backend)
    (check,) = [task for task in backend.tasks if task.starts_cold]
    assert (check.config["x"], check.round) == (1, 0)


@pytest.mark.parametrize("seconds", [20, 30, 45])
def test_a_limit_of_time_ends_with_a_confirmed_answer(tmp_path, seconds):
    backend = Forking(ppo, noise=0.15)
    outcome = simulate(tmp_path, toy_experiment(**PPO, budget={"time": seconds}), backend)
    assert outcome.best.confirmed and backend.now <= seconds + 1
    assert "unfinished" not in [finding.code for finding in outcome.findings]


def test_ties_and_disturbed_runs_earn_no_place_on_the_front(tmp_path):
    figures = {
        1: {RATE: 100, "cpu_cores": 0.97},
        2: {RATE: 200, "cpu_cores": 0.98},
        3: {RATE: 300, "cpu_cores": 1.0},
        4: {RATE: 150, "cpu_cores": 0.7, "disturbance": "a neighbour"},
        5: {RATE: 500, "cpu_cores": 2.0},
        6: {RATE: 302, "cpu_cores": 1.6},
    }
    outcome = simulate(tmp_path, line(list(figures)), lambda task: figures[task.config["x"]])
    assert {outcome.trials[number].config["x"] for number in outcome.front} == {3, 5}


def test_a_steady_load_on_the_gpu_leaves_the_front_whole(tmp_path):
    figures = {1: (100, 20), 2: (400, 30), 3: (300, 60), 4: (150, 90)}

    def front(name, **load):
        def model(task):
            return dict(zip((RATE, "gpu_util_pct"), figures[task.config["x"]], strict=True)) | load

        keys = {"space": {"x": list(figures)}, "baseline": {"x": 1}}
        outcome = simulate(tmp_path / name, toy_experiment(GPU_MACHINE, **keys), model)
        return {outcome.trials[number].config["x"] for number in outcome.front}

    assert front("desktop", disturbance="GPU 0 was 10% busy") == front("idle") == {2, 3, 4}


def test_same_training_keeps_the_rounds_of_updates_too(tmp_path):
    class Cycling(Simulator):
        def measure(self, task):
            return replace(
                super().measure(task), cycle_steps=4096 if task.config["x"] == 4 else 512
            )

    picks = simulate(tmp_path, line(), Cycling(lambda task: 100 * task.config["x"])).picks
    assert (picks["fastest"].config, picks["same_training"].config) == ({"x": 4}, {"x": 3})


def test_a_node_that_joins_gets_work_once_it_has_run_the_baseline(tmp_path):
    class Growing(SimulatedCluster):
        def finish(self):
            if len(self.tasks) == 3:
                self.names.append("late")
            return super().finish()

    cluster, listener = Growing(Simulator(ppo), ["first"]), Recorder()
    simulate(tmp_path, toy_experiment(**PPO), cluster, listener=listener)
    first, *others = (task.config for task in cluster.tasks if task.node == "late")
    assert first == PPO["baseline"] and len(others) > 3
    assert "Node late has joined." in listener.notices


@pytest.mark.parametrize("name", ["TPE", "random", pytest.param("gp", marks=pytest.mark.slow)])
def test_optunas_samplers_try_only_new_and_valid_configs(tmp_path, monkeypatch, name):
    used, ask = set(), optuna.Study.ask
    monkeypatch.setattr(
        optuna.Study, "ask", lambda study, *rest: used.add(type(study.sampler)) or ask(study, *rest)
    )

    def model(task):
        return "out of memory" if task.config["num_steps"] == 2048 else ppo(task)

    keys = {"sampler": name, "rules": ["num_envs >= num_minibatches"]}
    simulate(tmp_path, toy_experiment(**PPO, **keys, budget={"trials": 4}), model)
    outcome = simulate(tmp_path, toy_experiment(**PPO, **keys, budget={"trials": 12}), model)
    assert len(outcome.trials) == 12 and not any(trial.exclusion for trial in outcome.trials)
    assert [own.__name__.lower() for own in used] == [f"{name.lower()}sampler"]


def test_the_library_takes_any_sampler_which_sees_the_knobs_own_values():
    keys = {"space": {"rate": [1000, 2000, 3000, 4000, 8000]}, "baseline": {"rate": 1000}}
    sampler = optuna.samplers.GridSampler({"rate": [3000, 8000]})
    result = autotune.search(paced, **keys, sampler=sampler, budget={"trials": 3}, measure=QUICK)
    assert sorted(result.trials.params_rate) == [1000, 3000, 8000]
    assert autotune.load("results/paced").best == {"rate": 8000}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"sampler": "cmaes"}, "sampler must be auto, tpe, gp, random"),
        ({"sampler": optuna.samplers.TPESampler}, "an instance of an Optuna sampler"),
    ],
)
def test_a_sampler_that_cannot_be_used_is_refused(keys, words):
    with pytest.raises(autotune.SpaceError, match=words):
        autotune.search(paced, space={"rate": [1, 2]}, baseline={"rate": 1}, **keys)


@pytest.mark.parametrize(("seconds", "runs"), [(1.0, 24), (15.0, 8)])
def test_a_race_among_equals_is_shorter_where_runs_start_slowly(tmp_path, seconds, runs):
    class Cold(Simulator):
        def measure(self, task):
            return replace(super().measure(task), measured_sec=0.5)

    backend = Cold(lambda task: {RATE: 1000.0}, noise=0.3, seconds=seconds)
    simulate(tmp_path, line(range(1, 13), budget={"trials": 12}), backend)
    raced = [task for task in backend.tasks if task.repeat and task.config["x"] != 1]
    assert len(raced) == runs
