"""The search's decisions, on simulated measurements."""

import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import GPU_MACHINE, Silent, Simulator, simulate, space_of

import autotune
from autotune import TrainerError
from autotune.analysis.pareto import front
from autotune.analysis.statistics import speedups
from autotune.records import RATE
from autotune.report.words import answer

pytestmark = pytest.mark.usefixtures("no_fsync")


def line(values=(1, 2, 3, 4), **keys):
    return space_of(**{"space": {"x": list(values)}, "baseline": {"x": 1}, **keys})


def by_x(job):
    return 100 * job.config["x"]


def explored(runner):
    return [tuple(job.config.values()) for job in runner.jobs if not job.round + job.repeat]


def codes(outcome):
    """Without those about knobs, of which these made-up trainers earn many."""
    return [f.code for f in outcome.findings if f.code not in ("no_effect", "at_edge_of_space")]


def test_the_baseline_comes_first_no_config_twice_and_a_used_up_space_ends_early(tmp_path):
    runner = Simulator(by_x)
    outcome = simulate(tmp_path, line(), runner)
    assert explored(runner)[0] == (1,)
    assert sorted(explored(runner)) == [(1,), (2,), (3,), (4,)]
    assert (outcome.best_pick, outcome.best.config) == ("fastest", {"x": 4})
    assert outcome.best.speedup.ratio == pytest.approx(4)


def test_confirmation_rotates_and_pairs_seeds(tmp_path):
    fastest, leanest = {RATE: 400, "cpu_cores": 2}, {RATE: 390, "cpu_cores": 1}
    runner = Simulator(lambda job: {1: 100, 2: leanest, 3: fastest}[job.config["x"]])
    simulate(tmp_path, line([1, 2, 3]), runner, seed=10)
    rounds = [(job.round, job.seed, job.config["x"]) for job in runner.jobs if job.round]
    assert [x for *_, x in rounds] == [1, 3, 2, 3, 2, 1, 2, 1, 3]
    assert {(round_, seed) for round_, seed, _ in rounds} == {(1, 11), (2, 12), (3, 13)}


def test_a_lucky_exploration_is_never_quoted(tmp_path):
    def model(job):
        return 100 if job.config["x"] == 1 else 150 if job.round else 900

    best = simulate(tmp_path, line([1, 2]), model).best
    assert (best.speedup.ratio, best.metrics[RATE]) == pytest.approx((1.5, 150))


def test_noise_gets_more_rounds_and_keep_what_you_have_is_an_answer(tmp_path):
    outcome = simulate(tmp_path, line([1, 2]), Simulator(lambda job: 100, noise=0.1))
    assert outcome.best_pick == "baseline"
    assert len(outcome.baseline.rounds) == 8


@pytest.mark.parametrize("noisiest", [0.1, 0.3])
@pytest.mark.slow
def test_where_no_knob_does_anything_at_most_one_search_in_twenty_claims_a_gain(tmp_path, noisiest):
    space = line(range(1, 9))

    def model(job):
        return {RATE: 100, "noise": noisiest if job.config["x"] == 8 else 0.1}

    outcomes = [
        simulate(tmp_path / str(seed), space, Simulator(model, seed=seed), seed)
        for seed in range(200)
    ]
    assert sum(outcome.best_pick != "baseline" for outcome in outcomes) <= 10


def test_a_real_gain_is_found_through_the_same_noise_and_its_interval_covers_it(tmp_path):
    def model(job):
        return 150 if job.config["x"] == 3 else 100

    bests = [
        simulate(tmp_path / str(seed), line(), Simulator(model, 0.1, seed), seed).best
        for seed in range(60)
    ]
    assert sum(best.config == {"x": 3} for best in bests) >= 57
    assert sum(best.speedup.low <= 1.5 <= best.speedup.high for best in bests) >= 55


def test_the_interval_matches_one_worked_by_hand():
    # Mean 0.7, standard error 0.1 / sqrt(3); t with 2 degrees of freedom at 1 - 0.05 / 6 is 7.649.
    speedup = speedups({1: [0.6, 0.7, 0.8]})[1]
    half_width = 7.649 * 0.1 / math.sqrt(3)
    expected = [math.exp(0.7 + side * half_width) for side in (-1, 0, 1)]
    assert [speedup.low, speedup.ratio, speedup.high] == pytest.approx(expected, rel=1e-3)


def test_a_config_that_is_faster_by_training_less_is_not_recommended(tmp_path):
    def model(job):
        x = job.config["x"]
        return {RATE: 100 * x, "samples_per_step": {1: 8, 2: 16.1, 3: 7, 4: 17}[x]}

    outcome = simulate(tmp_path, line(), model)
    assert outcome.best.config == {"x": 2}
    reasons = {trial.config["x"]: trial.reason for trial in outcome.trials}
    assert reasons[3] == "guard: samples_per_step is 0.875 times the baseline's, and its min is 0.9"
    assert simulate(tmp_path, line(guard=False), model).best.config == {"x": 4}


def test_a_declared_ratio_keeps_configs_from_being_launched(tmp_path):
    runner = Simulator(lambda job: {RATE: 1, "updates_per_step": None, "samples_per_step": None})
    outcome = simulate(tmp_path, line(derived={"samples_per_step": "8 * x"}), runner)
    assert {job.config["x"] for job in runner.jobs} == {1, 2}
    assert codes(outcome) == []


def test_with_no_sight_of_training_the_result_says_so_first(tmp_path):
    metrics = {RATE: 1, "updates_per_step": None, "samples_per_step": None, "disturbance": "load"}
    outcome = simulate(tmp_path, line(), lambda job: metrics)
    assert codes(outcome) == ["training_not_measured", "busy_machine"]


def test_a_baseline_caught_filling_its_buffer_is_measured_again(tmp_path):
    def model(job):
        if job.config["x"] == 1 and not job.expects_updates:
            return {RATE: 9000, "updates_per_step": None, "samples_per_step": None}
        return by_x(job)

    assert simulate(tmp_path, line(), model).best.speedup.ratio == pytest.approx(4)


def test_limits_bind_and_a_baseline_that_breaks_one_is_replaced_by_a_slower_config(tmp_path):
    def model(job):
        return {RATE: 100 / job.config["x"], "cpu_cores": 5 - job.config["x"]}

    outcome = simulate(tmp_path, line(limits={"cpu_cores": {"max": 2}}), model)
    assert (outcome.best_pick, outcome.best.config) == ("fastest", {"x": 3})
    assert simulate(tmp_path, line(limits={"cpu_cores": {"max": 0.5}}), model).best_pick is None


@pytest.mark.parametrize(("cores", "pick"), [(1, "efficient"), (3.6, "baseline")])
def test_the_same_speed_wins_only_on_clearly_less_hardware(tmp_path, cores, pick):
    def model(job):
        return (
            {RATE: 99, "cpu_cores": cores} if job.config["x"] == 2 else {RATE: 100, "cpu_cores": 4}
        )

    assert simulate(tmp_path, line([1, 2]), model).best_pick == pick


def test_the_busiest_gpu_is_a_pick_but_not_the_recommendation(tmp_path):
    figures = {0: (194, None), 1: (100, 90), 2: (200, 20)}

    def model(job):
        rate, util = figures[job.config["num_gpus"]]
        return {RATE: rate, "gpu_util_pct": util}

    outcome = simulate(tmp_path, space_of(GPU_MACHINE, space={"num_gpus": [0, 1, 2]}), model)
    chosen = {name: trial.config["num_gpus"] for name, trial in outcome.picks.items()}
    assert chosen == {"fastest": 2, "efficient": 0, "busiest_gpu": 1}
    assert outcome.best_pick == "fastest"
    assert {outcome.trials[number].config["num_gpus"] for number in outcome.front} == {1, 2}


def test_a_finalist_that_fails_in_confirmation_gives_way_to_the_next(tmp_path):
    def model(job):
        return "flaky" if job.config["x"] == 4 and job.round == 2 else by_x(job)

    outcome = simulate(tmp_path, line(), model)
    assert (outcome.best.config, outcome.best.speedup.rounds) == ({"x": 3}, 3)


def test_a_baseline_that_fails_once_in_confirmation_is_tried_again(tmp_path):
    failures = ["flaky"]

    def model(job):
        return failures.pop() if failures and job.round == 2 and by_x(job) == 100 else by_x(job)

    assert simulate(tmp_path, line(), model).best.speedup.rounds == 3


def test_a_baseline_that_fails_ends_the_search(tmp_path):
    runner = Simulator(lambda job: "no such env")
    with pytest.raises(TrainerError, match="no such env"):
        simulate(tmp_path, line(), runner)
    assert len(runner.jobs) == 1


def test_when_every_trial_fails_the_same_way_the_search_stops_and_says_so(tmp_path):
    runner = Simulator(lambda job: 100 if job.config["x"] == 1 else f"bad size {job.config['x']}")
    outcome = simulate(tmp_path, line(range(1, 100)), runner)
    assert len(explored(runner)) == 6
    assert (outcome.best_pick, codes(outcome)) == ("baseline", ["all_trials_failed"])
    simulate(tmp_path, line(range(1, 100)), runner)
    assert len(explored(runner)) == 6


def test_a_space_that_mostly_fails_is_not_given_up_before_trying_near_the_baseline(tmp_path):
    space = line(range(1, 500), budget={"trials": 5})
    outcome = simulate(tmp_path, space, lambda job: by_x(job) if job.config["x"] < 3 else "too big")
    assert outcome.best.config == {"x": 2}


def test_a_disturbed_measurement_is_repeated_once_and_replaced(tmp_path):
    hiccups = [{RATE: 1, "disturbance": "a backup ran"}]
    runner = Simulator(lambda job: hiccups.pop() if hiccups and by_x(job) == 400 else by_x(job))
    outcome = simulate(tmp_path, line(), runner)
    assert Counter(explored(runner)) == {(1,): 1, (2,): 1, (3,): 1, (4,): 2}
    assert (outcome.best.config, codes(outcome)) == ({"x": 4}, ["busy_machine"])


def test_steady_load_does_not_double_the_search(tmp_path):
    quiet = Simulator(by_x)
    busy = Simulator(lambda job: {RATE: by_x(job), "disturbance": "a neighbour"})
    simulate(tmp_path / "quiet", line(), quiet)
    simulate(tmp_path / "busy", line(), busy)
    assert len(busy.jobs) == len(quiet.jobs) + 1


def test_a_time_budget_is_kept_with_a_share_for_confirmation(tmp_path):
    space = line(range(1, 900), budget={"trials": None, "time": 50})
    runner, listener = Simulator(by_x), Silent()
    outcome = simulate(tmp_path, space, runner, listener=listener)
    # Exploration fills the 23 s that are not kept back for three rounds of two finalists.
    assert 3 * sum(not job.round for job in runner.jobs) == 21
    assert runner.now <= 50
    assert outcome.best_pick == "fastest"
    assert all(0 < step.seconds_left <= 50 for step in listener.steps[1:])


def test_a_search_that_ran_out_of_time_gives_no_verdict(tmp_path):
    outcome = simulate(tmp_path, line(budget={"time": 1}), by_x)
    assert (codes(outcome), answer(outcome).headline) == (["unfinished"], "Not finished")
    assert "3 trial(s) to explore" in outcome.findings[0].message


def test_a_config_that_hangs_cannot_take_the_time_of_every_invocation(tmp_path):
    for _ in range(4):
        runner = Simulator(lambda job: None if job.config["x"] == 2 else by_x(job))
        outcome = simulate(tmp_path, line(budget={"time": 25}), runner)
    assert (runner.jobs, outcome.best.config) == ([], {"x": 4})
    assert [trial.config["x"] for trial in outcome.trials if trial.status == "timed_out"] == [2]


def test_when_the_leader_collapses_in_confirmation_the_next_is_confirmed(tmp_path):
    def model(job):
        return {1: 100, 2: 300, 3: 200, 4: 90 if job.round else 400}[job.config["x"]]

    assert simulate(tmp_path, line(), model).best.config == {"x": 2}


def test_after_an_edit_a_new_finalist_is_not_paired_with_old_runs(tmp_path):
    simulate(tmp_path, line([1, 4]), by_x)
    best = simulate(tmp_path, line([1, 2]), lambda job: 0.7 * by_x(job)).best
    assert (best.speedup.ratio, best.speedup.rounds) == (pytest.approx(2), 3)


def test_a_budget_that_went_on_an_earlier_space_is_pointed_out(tmp_path):
    simulate(tmp_path, line(budget={"trials": 4}), by_x)
    wider = line(space={"x": [1, 2], "num_threads": [1, 4]}, budget={"trials": 4})
    assert "--trials 8" in simulate(tmp_path, wider, by_x).findings[0].message


def test_without_a_working_baseline_nothing_is_feasible(tmp_path):
    with pytest.raises(TrainerError):
        simulate(tmp_path, line(), lambda job: "gone" if job.round == 2 else by_x(job))
    assert not autotune.load(tmp_path).trials.feasible.any()


def test_a_declared_ratio_stands_in_under_limits(tmp_path):
    def model(job):
        return {RATE: 400 / job.config["x"], "updates_per_step": None, "samples_per_step": None}

    space = line(derived={"samples_per_step": "x"}, limits={"samples_per_step": {"min": 2}})
    assert simulate(tmp_path, space, model).best.config["x"] == 2


@pytest.mark.parametrize("seconds", [1, 10])
def test_short_invocations_add_up_to_a_finished_search(tmp_path, seconds):
    space = line(budget={"time": seconds})
    for _ in range(14):
        runner = Simulator(by_x)
        outcome = simulate(tmp_path, space, runner)
    assert (runner.jobs, outcome.best.config) == ([], {"x": 4})


def test_a_search_cut_off_after_any_measurement_resumes_to_the_same_result(tmp_path):
    space = line(range(1, 7))
    whole = Simulator(by_x)
    simulate(tmp_path / "whole", space, whole)
    for cut in range(len(whole.jobs) + 1):

        def interrupted(job, left=iter(range(cut))):  # noqa: B008
            if next(left, None) is None:
                raise KeyboardInterrupt
            return by_x(job)

        first, second = Simulator(interrupted), Simulator(by_x)
        try:
            simulate(tmp_path / str(cut), space, first)
        except KeyboardInterrupt:
            first.jobs.pop()
        simulate(tmp_path / str(cut), space, second)
        assert first.jobs + second.jobs == whole.jobs


def test_edits_keep_what_is_still_valid(tmp_path):
    simulate(tmp_path, line([1, 2, 4]), by_x)
    runner = Simulator(by_x)
    outcome = simulate(tmp_path, line([3, 2, 1]), runner)
    assert explored(runner) == [(3,)]
    assert outcome.best.config == {"x": 3}
    (retired,) = [trial for trial in outcome.trials if trial.config["x"] == 4]
    assert retired.reason == "x 4 is no longer in the space"

    runner = Simulator(by_x)
    assert simulate(tmp_path, line([1, 2, 3, 4]), runner).best.config == {"x": 4}
    assert runner.jobs == []


def test_the_trial_budget_counts_over_resumed_runs(tmp_path):
    for trials in (2, 2, 4):
        outcome = simulate(tmp_path, line(range(1, 50), budget={"trials": trials}), by_x)
        assert len(outcome.trials) == trials


def test_a_new_baseline_or_new_derived_values_are_measured_anew(tmp_path):
    simulate(tmp_path, line(), by_x)
    assert simulate(tmp_path, line(baseline={"x": 2}), by_x).best.speedup.ratio == pytest.approx(2)
    runner = Simulator(by_x)
    outcome = simulate(tmp_path, line(derived={"y": "2 * x"}), runner)
    assert len(explored(runner)) == 4
    assert outcome.best.config == {"x": 4, "y": 8}


def test_a_knob_added_to_a_built_in_keeps_the_trials_at_its_default(tmp_path):
    simulate(tmp_path, space_of(trainer="dqn", space={"num_envs": [1, 2]}), lambda job: 100)
    runner = Simulator(lambda job: 100)
    wider = space_of(trainer="dqn", space={"num_envs": [1, 2], "replay_threads": [0, 1]})
    simulate(tmp_path, wider, runner)
    assert sorted(explored(runner)) == [(1, 1), (2, 1)]


def landscape(job):
    """Fastest at large batches and many envs. The guard and a crashing corner hem that in."""
    batch, envs, every, mode = (job.config[k] for k in ("batch", "envs", "every", "mode"))
    if batch * envs > 2**15:
        return "out of memory"
    seconds = (0.6 + batch / 400) / every + 0.2 / envs + {"a": 0.02, "b": 0.005}[mode]
    return {RATE: 1000 / seconds, "samples_per_step": batch / every, "updates_per_step": 1 / every}


@pytest.mark.slow
def test_the_model_finds_a_guarded_optimum_in_a_small_part_of_the_space(tmp_path):
    powers = {"min": 1, "max": 512, "factor": 2}
    space = space_of(
        space={"batch": {**powers, "min": 8}, "envs": powers, "every": powers, "mode": ["a", "b"]},
        baseline={"batch": 32, "envs": 1, "every": 4, "mode": "a"},
        rules=["envs != 64"],
        budget={"trials": 30},
    )
    runner = Simulator(landscape)
    best = simulate(tmp_path, space, runner).best
    optimum = 1000 / ((0.6 + 128 / 400) / 16 + 0.2 / 256 + 0.005)
    assert best.metrics[RATE] > 0.9 * optimum
    assert len(set(explored(runner))) == 30
    assert all(job.config["envs"] != 64 for job in runner.jobs)


def test_a_billion_configs_are_searched_without_being_listed(tmp_path):
    space = space_of(
        space={name: {"min": 1, "max": 10} for name in "abcdefghi"},
        baseline=dict.fromkeys("abcdefghi", 1),
        rules=["a <= b"],
        budget={"trials": 11},
    )
    runner = Simulator(lambda job: sum(job.config.values()))
    assert (space.grid.count, space.grid.is_exact) == (55 * 10**7, True)
    assert len(simulate(tmp_path, space, runner).trials) == 11
    assert all(job.config["a"] <= job.config["b"] for job in runner.jobs)


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), max_size=30))
def test_the_front_is_exactly_the_points_that_nothing_dominates(points):
    def dominated(point):
        return any(other != point and min(map(int.__sub__, other, point)) >= 0 for other in points)

    assert front(points) == {index for index, point in enumerate(points) if not dominated(point)}


@pytest.mark.parametrize(("run_sec", "duration_sec"), [(3, 2), (6.5, 4), (60, 5)])
def test_a_confirmation_is_measured_for_as_long_as_it_took_to_start(
    tmp_path, run_sec, duration_sec
):
    runner = Simulator(by_x, seconds=run_sec)
    simulate(tmp_path, line([1, 2]), runner)
    assert {job.timing.duration_sec for job in runner.jobs if job.round} == {duration_sec}


def test_progress_shows_the_baseline_in_full_and_then_what_differs(tmp_path):
    listener = Silent()
    space = space_of(space={"a": [1, 2], "b": [5]}, baseline={"a": 1, "b": 5})
    simulate(tmp_path, space, lambda job: 100 * job.config["a"], listener=listener)
    assert [step.config for step in listener.steps if step.config] == [{"a": 1, "b": 5}, {"a": 2}]
