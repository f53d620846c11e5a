"""The search's decisions, on simulated measurements."""

import re
from collections import Counter

import pytest
from simulation import Recorder, Simulator, simulate
from support import GPU_MACHINE, toy_experiment

import autotune
from autotune import TrainerError
from autotune.records.measurements import RATE

pytestmark = pytest.mark.usefixtures("no_fsync")


def line(values=(1, 2, 3, 4), **keys):
    return toy_experiment(**{"space": {"x": list(values)}, "baseline": {"x": 1}, **keys})


def by_x(task):
    return 100 * task.config["x"]


def explored(backend):
    return [tuple(task.config.values()) for task in backend.tasks if not task.round + task.repeat]


def codes(outcome):
    """Without those about knobs, of which these made-up trainers earn many."""
    return [f.code for f in outcome.findings if f.code not in ("no_effect", "at_edge_of_space")]


def test_the_baseline_comes_first_no_config_twice_and_a_used_up_space_ends_early(tmp_path):
    backend = Simulator(by_x)
    outcome = simulate(tmp_path, line(), backend)
    assert explored(backend)[0] == (1,)
    assert sorted(explored(backend)) == [(1,), (2,), (3,), (4,)]
    assert (outcome.best_pick, outcome.best.config) == ("fastest", {"x": 4})
    assert outcome.best.speedup.ratio == pytest.approx(4)


def test_confirmation_rotates_and_pairs_seeds(tmp_path):
    fastest, leanest = {RATE: 400, "cpu_cores": 2}, {RATE: 390, "cpu_cores": 1}
    backend = Simulator(lambda task: {1: 100, 2: leanest, 3: fastest}[task.config["x"]])
    simulate(tmp_path, line([1, 2, 3]), backend, seed=10)
    rounds = [(task.round, task.seed, task.config["x"]) for task in backend.tasks if task.round]
    assert [x for *_, x in rounds] == [1, 3, 2, 3, 2, 1, 2, 1, 3]
    assert {(round_, seed) for round_, seed, _ in rounds} == {(1, 11), (2, 12), (3, 13)}


def test_a_lucky_exploration_is_never_quoted(tmp_path):
    def model(task):
        return 100 if task.config["x"] == 1 else 150 if task.round else 900

    best = simulate(tmp_path, line([1, 2]), model).best
    assert (best.speedup.ratio, best.metrics[RATE]) == pytest.approx((1.5, 150))


def test_noise_gets_more_rounds_and_keep_what_you_have_is_an_answer(tmp_path):
    outcome = simulate(tmp_path, line([1, 2]), Simulator(lambda task: 100, noise=0.1))
    assert outcome.best_pick == "baseline"
    assert len(outcome.baseline.rounds) == 8


@pytest.mark.parametrize("noisiest", [0.1, 0.3])
@pytest.mark.slow
def test_where_no_knob_does_anything_at_most_one_search_in_twenty_claims_a_gain(tmp_path, noisiest):
    space = line(range(1, 9))

    def model(task):
        return {RATE: 100, "noise": noisiest if task.config["x"] == 8 else 0.1}

    outcomes = [
        simulate(tmp_path / str(seed), space, Simulator(model, seed=seed), seed)
        for seed in range(200)
    ]
    assert sum(outcome.best_pick != "baseline" for outcome in outcomes) <= 10


@pytest.mark.slow
def test_a_real_gain_is_found_through_the_same_noise_and_its_interval_covers_it(tmp_path):
    def model(task):
        return 150 if task.config["x"] == 3 else 100

    bests = [
        simulate(tmp_path / str(seed), line(), Simulator(model, 0.1, seed), seed).best
        for seed in range(60)
    ]
    assert sum(best.config == {"x": 3} for best in bests) >= 57
    assert sum(best.speedup.low <= 1.5 <= best.speedup.high for best in bests) >= 55


def test_a_config_that_is_faster_by_training_less_is_not_recommended(tmp_path):
    def model(task):
        x = task.config["x"]
        return {RATE: 100 * x, "samples_per_step": {1: 8, 2: 16.1, 3: 7, 4: 17}[x]}

    outcome = simulate(tmp_path, line(), model)
    assert outcome.best.config == {"x": 2}
    reasons = {trial.config["x"]: trial.reason for trial in outcome.trials}
    assert reasons[3] == "guard: samples_per_step is 0.875 times the baseline's, and its min is 0.9"
    assert simulate(tmp_path, line(guard=False), model).best.config == {"x": 4}


def test_a_declared_ratio_keeps_configs_from_being_launched(tmp_path):
    backend = Simulator(lambda task: {RATE: 1, "updates_per_step": None, "samples_per_step": None})
    outcome = simulate(tmp_path, line(derived={"samples_per_step": "8 * x"}), backend)
    assert {task.config["x"] for task in backend.tasks} == {1, 2}
    assert codes(outcome) == ["training_not_measured"]  # of updates_per_step


def test_with_no_sight_of_training_the_result_says_so_first(tmp_path):
    metrics = {RATE: 1, "updates_per_step": None, "samples_per_step": None, "disturbance": "load"}
    outcome = simulate(tmp_path, line(), lambda task: metrics)
    assert codes(outcome) == ["training_not_measured", "busy_machine"]


def test_a_baseline_caught_filling_its_buffer_is_measured_again(tmp_path):
    def model(task):
        if task.config["x"] == 1 and not task.expects_updates:
            return {RATE: 9000, "updates_per_step": None, "samples_per_step": None}
        return by_x(task)

    assert simulate(tmp_path, line(), model).best.speedup.ratio == pytest.approx(4)


def test_limits_bind_and_a_baseline_that_breaks_one_is_replaced_by_a_slower_config(tmp_path):
    def model(task):
        return {RATE: 100 / task.config["x"], "cpu_cores": 5 - task.config["x"]}

    outcome = simulate(tmp_path, line(limits={"cpu_cores": {"max": 2}}), model)
    assert (outcome.best_pick, outcome.best.config) == ("fastest", {"x": 3})
    assert simulate(tmp_path, line(limits={"cpu_cores": {"max": 0.5}}), model).best_pick is None


@pytest.mark.parametrize(("cores", "pick"), [(1, "efficient"), (3.6, "baseline")])
def test_the_same_speed_wins_only_on_clearly_less_hardware(tmp_path, cores, pick):
    def model(task):
        return (
            {RATE: 99, "cpu_cores": cores} if task.config["x"] == 2 else {RATE: 100, "cpu_cores": 4}
        )

    assert simulate(tmp_path, line([1, 2]), model).best_pick == pick


def test_the_busiest_gpu_is_a_pick_but_not_the_recommendation(tmp_path):
    figures = {0: (194, None), 1: (100, 90), 2: (200, 20)}

    def model(task):
        rate, util = figures[task.config["num_gpus"]]
        return {RATE: rate, "gpu_util_pct": util}

    outcome = simulate(tmp_path, toy_experiment(GPU_MACHINE, space={"num_gpus": [0, 1, 2]}), model)
    chosen = {name: trial.config["num_gpus"] for name, trial in outcome.picks.items()}
    assert chosen.pop("same_computation") < 2  # each further GPU may bring a batch of its own
    assert chosen == {"fastest": 2, "same_training": 2, "efficient": 0, "busiest_gpu": 1}
    assert outcome.best_pick == "fastest"
    assert {outcome.trials[number].config["num_gpus"] for number in outcome.front} == {1, 2}


def test_a_finalist_that_fails_in_confirmation_gives_way_to_the_next(tmp_path):
    def model(task):
        return "flaky" if task.config["x"] == 4 and task.round == 2 else by_x(task)

    outcome = simulate(tmp_path, line(), model)
    assert (outcome.best.config, outcome.best.speedup.rounds) == ({"x": 3}, 3)


def test_a_baseline_that_fails_once_in_confirmation_is_tried_again(tmp_path):
    failures = ["flaky"]

    def model(task):
        return failures.pop() if failures and task.round == 2 and by_x(task) == 100 else by_x(task)

    assert simulate(tmp_path, line(), model).best.speedup.rounds == 3


def test_a_baseline_that_fails_ends_the_search(tmp_path):
    backend = Simulator(lambda task: "no such env")
    with pytest.raises(TrainerError, match="no such env"):
        simulate(tmp_path, line(), backend)
    assert len(backend.tasks) == 1


def test_when_every_trial_fails_the_same_way_the_search_stops_and_says_so(tmp_path):
    backend = Simulator(
        lambda task: 100 if task.config["x"] == 1 else f"bad size {task.config['x']}"
    )
    outcome = simulate(tmp_path, line(range(1, 100)), backend)
    assert len(explored(backend)) == 6
    assert (outcome.best_pick, codes(outcome)) == ("baseline", ["all_trials_failed"])
    simulate(tmp_path, line(range(1, 100)), backend)
    assert len(explored(backend)) == 6


def test_a_space_that_mostly_fails_is_not_given_up_before_trying_near_the_baseline(tmp_path):
    space = line(range(1, 500), budget={"trials": 5})
    outcome = simulate(
        tmp_path, space, lambda task: by_x(task) if task.config["x"] < 3 else "too big"
    )
    assert outcome.best.config == {"x": 2}


def test_a_disturbed_measurement_is_repeated_once_and_replaced(tmp_path):
    hiccups = [{RATE: 1, "disturbance": "a backup ran"}]
    backend = Simulator(lambda task: hiccups.pop() if hiccups and by_x(task) == 400 else by_x(task))
    outcome = simulate(tmp_path, line(), backend)
    assert Counter(explored(backend)) == {(1,): 1, (2,): 1, (3,): 1, (4,): 2}
    assert (outcome.best.config, codes(outcome)) == ({"x": 4}, ["busy_machine"])


def test_steady_load_does_not_double_the_search(tmp_path):
    quiet = Simulator(by_x)
    busy = Simulator(lambda task: {RATE: by_x(task), "disturbance": "a neighbour"})
    simulate(tmp_path / "quiet", line(), quiet)
    simulate(tmp_path / "busy", line(), busy)
    assert len(busy.tasks) == len(quiet.tasks) + 1


def test_a_time_budget_is_kept_with_a_share_for_confirmation(tmp_path):
    space = line(range(1, 900), budget={"trials": None, "time": 50})
    backend, listener = Simulator(by_x), Recorder()
    outcome = simulate(tmp_path, space, backend, listener=listener)
    # At most 30 s are kept back for confirmation.
    assert 3 * sum(not task.round for task in backend.tasks) == 18
    assert backend.now <= 50
    assert outcome.best_pick == "fastest"
    assert all(0 < update.seconds_left <= 50 for update in listener.updates[1:])


def test_a_search_that_ran_out_of_time_gives_no_verdict(tmp_path):
    outcome = simulate(tmp_path, line(budget={"time": 1}), by_x)
    assert (codes(outcome), outcome.answer.headline) == (["unfinished"], "Not finished")
    assert "3 trials to explore" in outcome.findings[0].message


def test_a_config_that_hangs_cannot_take_the_time_of_every_invocation(tmp_path):
    for seconds in (25, 50, 100, 150, 200):
        backend = Simulator(lambda task: None if task.config["x"] == 2 else by_x(task))
        outcome = simulate(tmp_path, line(budget={"time": seconds}), backend)
    assert (backend.tasks, outcome.best.config) == ([], {"x": 4})
    assert [trial.config["x"] for trial in outcome.trials if trial.status == "timed_out"] == [2]


def test_when_the_leader_collapses_in_confirmation_the_next_is_confirmed(tmp_path):
    def model(task):
        return {1: 100, 2: 300, 3: 200, 4: 90 if task.round else 400}[task.config["x"]]

    assert simulate(tmp_path, line(), model).best.config == {"x": 2}


def test_after_an_edit_a_new_finalist_is_not_paired_with_old_runs(tmp_path):
    simulate(tmp_path, line([1, 4]), by_x)
    best = simulate(tmp_path, line([1, 2]), lambda task: 0.7 * by_x(task)).best
    assert (best.speedup.ratio, best.speedup.rounds) == (pytest.approx(2), 3)


def test_a_budget_that_went_on_an_earlier_space_is_pointed_out(tmp_path):
    simulate(tmp_path, line(budget={"trials": 4}), by_x)
    wider = line(space={"x": [1, 2], "num_threads": [1, 4]}, budget={"trials": 4})
    assert "--trials 8" in simulate(tmp_path, wider, by_x).findings[0].message


def test_without_a_working_baseline_nothing_is_feasible(tmp_path):
    with pytest.raises(TrainerError):
        simulate(tmp_path, line(), lambda task: "gone" if task.round == 2 else by_x(task))
    assert not autotune.load(tmp_path).trials.feasible.any()


def test_a_declared_ratio_stands_in_under_limits(tmp_path):
    def model(task):
        return {RATE: 400 / task.config["x"], "updates_per_step": None, "samples_per_step": None}

    space = line(derived={"samples_per_step": "x"}, limits={"samples_per_step": {"min": 2}})
    assert simulate(tmp_path, space, model).best.config["x"] == 2


@pytest.mark.parametrize("seconds", [4, 10])
def test_a_budget_that_is_raised_step_by_step_adds_up_to_a_finished_search(tmp_path, seconds):
    for budget in range(seconds, 120, seconds):
        backend = Simulator(by_x)
        outcome = simulate(tmp_path, line(budget={"time": budget}), backend)
    assert (backend.tasks, outcome.best.config) == ([], {"x": 4})


def test_a_search_cut_off_after_any_measurement_resumes_to_the_same_result(tmp_path):
    space = line(range(1, 7))
    whole = Simulator(by_x)
    simulate(tmp_path / "whole", space, whole)
    for cut in range(len(whole.tasks) + 1):

        def interrupted(task, left=iter(range(cut))):  # noqa: B008
            if next(left, None) is None:
                raise KeyboardInterrupt
            return by_x(task)

        first, second = Simulator(interrupted), Simulator(by_x)
        try:
            simulate(tmp_path / str(cut), space, first)
        except KeyboardInterrupt:
            first.tasks.pop()
        simulate(tmp_path / str(cut), space, second)
        assert first.tasks + second.tasks == whole.tasks


def test_edits_keep_what_is_still_valid(tmp_path):
    simulate(tmp_path, line([1, 2, 4]), by_x)
    backend = Simulator(by_x)
    outcome = simulate(tmp_path, line([3, 2, 1]), backend)
    assert explored(backend) == [(3,)]
    assert outcome.best.config == {"x": 3}
    (retired,) = [trial for trial in outcome.trials if trial.config["x"] == 4]
    assert retired.reason == "x 4 is no longer in the space"

    backend = Simulator(by_x)
    assert simulate(tmp_path, line([1, 2, 3, 4]), backend).best.config == {"x": 4}
    assert backend.tasks == []


def test_the_trial_budget_counts_over_resumed_runs(tmp_path):
    for trials in (2, 2, 4):
        outcome = simulate(tmp_path, line(range(1, 50), budget={"trials": trials}), by_x)
        assert len(outcome.trials) == trials


def test_a_new_baseline_or_new_derived_values_are_measured_anew(tmp_path):
    simulate(tmp_path, line(), by_x)
    assert simulate(tmp_path, line(baseline={"x": 2}), by_x).best.speedup.ratio == pytest.approx(2)
    backend = Simulator(by_x)
    outcome = simulate(tmp_path, line(derived={"y": "2 * x"}), backend)
    assert len(explored(backend)) == 4
    assert outcome.best.config == {"x": 4, "y": 8}


def test_a_knob_added_to_a_built_in_keeps_the_trials_at_its_default(tmp_path):
    simulate(tmp_path, toy_experiment(trainer="dqn", space={"num_envs": [1, 2]}), lambda task: 100)
    backend = Simulator(lambda task: 100)
    wider = toy_experiment(trainer="dqn", space={"num_envs": [1, 2], "replay_threads": [0, 1]})
    simulate(tmp_path, wider, backend)
    assert sorted(explored(backend)) == [(1, 1), (2, 1)]


def landscape(task):
    """Fastest at large batches and many envs. The guard and a crashing corner hem that in."""
    batch, envs, every, mode = (task.config[k] for k in ("batch", "envs", "every", "mode"))
    if batch * envs > 2**15:
        return "out of memory"
    seconds = (0.6 + batch / 400) / every + 0.2 / envs + {"a": 0.02, "b": 0.005}[mode]
    return {RATE: 1000 / seconds, "samples_per_step": batch / every, "updates_per_step": 1 / every}


@pytest.mark.slow
def test_the_model_finds_a_guarded_optimum_in_a_small_part_of_the_space(tmp_path):
    powers = {"min": 1, "max": 512, "factor": 2}
    space = toy_experiment(
        space={"batch": {**powers, "min": 8}, "envs": powers, "every": powers, "mode": ["a", "b"]},
        baseline={"batch": 32, "envs": 1, "every": 4, "mode": "a"},
        rules=["envs != 64"],
        budget={"trials": 30},
    )
    backend = Simulator(landscape)
    best = simulate(tmp_path, space, backend).best
    optimum = 1000 / ((0.6 + 128 / 400) / 16 + 0.2 / 256 + 0.005)
    assert best.metrics[RATE] > 0.9 * optimum
    assert len(set(explored(backend))) == 30
    assert all(task.config["envs"] != 64 for task in backend.tasks)


def test_a_billion_configs_are_searched_without_being_listed(tmp_path):
    space = toy_experiment(
        space={name: {"min": 1, "max": 10} for name in "abcdefghi"},
        baseline=dict.fromkeys("abcdefghi", 1),
        rules=["a <= b"],
        budget={"trials": 11},
    )
    backend = Simulator(lambda task: sum(task.config.values()))
    assert (space.space.grid.count, space.space.grid.is_exact) == (55 * 10**7, True)
    assert len(simulate(tmp_path, space, backend).trials) == 11
    assert all(task.config["a"] <= task.config["b"] for task in backend.tasks)


@pytest.mark.parametrize(("run_sec", "duration_sec"), [(3, 2), (6.5, 4), (60, 5)])
def test_a_confirmation_is_measured_for_as_long_as_it_took_to_start(
    tmp_path, run_sec, duration_sec
):
    backend = Simulator(by_x, seconds=run_sec)
    simulate(tmp_path, line([1, 2], measure={"duration": 2}), backend)
    assert {task.timing.duration_sec for task in backend.tasks if task.round} == {duration_sec}


def test_progress_shows_the_baseline_in_full_and_then_what_differs(tmp_path):
    listener = Recorder()
    space = toy_experiment(space={"a": [1, 2], "b": [5]}, baseline={"a": 1, "b": 5})
    simulate(tmp_path, space, lambda task: 100 * task.config["a"], listener=listener)
    assert [re.findall(r"\w=\d", line) for line in listener.lines if "=" in line] == [
        ["a=1", "b=5"],
        ["a=2"],
    ]
