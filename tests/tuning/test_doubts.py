"""What a search says and does when figures are missing, lost or out of date."""

import math
from dataclasses import replace

import pytest
from simulation import Recorder, Simulator, simulate
from support import GPU_MACHINE, toy_experiment

import autotune
from autotune.records.measurements import RATE, Status
from autotune.report.outcome import assess
from autotune.store.run import read_run
from autotune.tuning.baseline_change import BaselineCheck

pytestmark = pytest.mark.usefixtures("no_fsync")

FULL = "OSError: [Errno 28] No space left on device"


def line(values=(1, 2, 4), **keys):
    return toy_experiment(**{"space": {"x": list(values)}, "baseline": {"x": 1}, **keys})


def by_x(task):
    return 100 * task.config["x"]


def told(outcome):
    return {finding.code: finding.message for finding in outcome.findings}


def test_a_limit_on_a_metric_that_nothing_measured_is_not_met(tmp_path):
    listener = Recorder()
    outcome = simulate(tmp_path, line(limits={"policy_lag": {"max": 5}}), by_x, listener=listener)
    assert outcome.best is None
    assert "cannot be checked against a limit: policy_lag was not" in outcome.answer.detail
    assert "not measured in any trial" in told(outcome)["limit_not_measured"]
    assert "policy_lag has a limit" in listener.notices[0]
    assert simulate(tmp_path, line(), by_x).best.config == {"x": 4}


def test_a_trial_with_no_gpu_keeps_a_gpu_limit_but_one_whose_gpu_gives_no_reading_does_not(
    tmp_path,
):
    keys = {"space": {"num_gpus": [0, 1, 2]}, "limits": {"gpu_memory_gib": {"max": 8}}}

    def model(task):
        count = task.config["num_gpus"]
        return {RATE: 100 + 100 * count, "gpu_memory_gib": 4 if count == 1 else None}

    outcome = simulate(tmp_path, toy_experiment(GPU_MACHINE, **keys), model)
    feasible = {trial.config["num_gpus"]: trial.feasible for trial in outcome.trials}
    assert feasible == {0: True, 1: True, 2: False}
    assert "in 1 of 3 trials" in told(outcome)["limit_not_measured"]


def test_a_gpu_limit_where_no_gpu_can_be_read_is_named(tmp_path):
    outcome = simulate(tmp_path, line(limits={"gpu_memory_gib": {"max": 8}}), by_x)
    assert outcome.best.config == {"x": 4}
    assert "gpu_memory_gib has a limit, but was not" in told(outcome)["limit_not_measured"]


def test_a_baseline_with_no_update_in_its_measured_span_leaves_the_guard_blind(tmp_path):
    metrics = {"updates_per_step": 0, "samples_per_step": None}
    outcome = simulate(tmp_path, line(), lambda task: {RATE: by_x(task), **metrics})
    assert "reported no gradient update" in told(outcome)["training_not_measured"]


def test_unknown_hardware_is_not_the_least(tmp_path):
    def model(task):
        return {RATE: 100, "cpu_cores": None if task.config["x"] == 2 else 2}

    outcome = simulate(tmp_path, line([1, 2]), model)
    assert (outcome.picks["efficient"].config, outcome.front) == ({"x": 1}, {0})


@pytest.mark.parametrize(
    ("keys", "is_told"),
    [
        ({}, True),
        ({"guard": {"samples_per_step": False}}, False),
        ({"derived": {"samples_per_step": "8"}}, False),
    ],
)
def test_a_guard_that_sees_only_updates_says_so(tmp_path, keys, is_told):
    outcome = simulate(tmp_path, line(**keys), lambda t: {RATE: by_x(t), "samples_per_step": None})
    message = told(outcome).get("training_not_measured", "")
    assert ("samples_per_step was not measured" in message) == is_told
    assert ("could not see samples_per_step" in outcome.answer.detail) == is_told


def test_no_effect_claims_only_what_was_measured(tmp_path):
    metrics = {RATE: 100, "samples_per_step": None}
    message = told(simulate(tmp_path / "a", line(), lambda task: metrics))["no_effect"]
    assert "no clear effect on updates_per_step, cpu_cores, ram_gib." in message
    assert "on samples_per_step and learning was not measured" in message
    declared = line(derived={"samples_per_step": "x"}, guard=False)
    assert "no_effect" not in told(simulate(tmp_path / "b", declared, lambda task: metrics))


@pytest.mark.parametrize("other", [100, 50, "broken"])
def test_the_baseline_has_no_speedup_over_itself(tmp_path, other):
    simulate(tmp_path, line([1, 2]), lambda task: 100 if task.config["x"] == 1 else other)
    result = autotune.load(tmp_path)
    assert (result.best, result.speedup) == ({"x": 1}, None)


@pytest.mark.parametrize(("rate", "start"), [(100, "Keep what you have"), (200, "2.00x the env")])
def test_lost_trials_are_in_the_headline(tmp_path, rate, start):
    outcome = simulate(tmp_path, line(), lambda t: {1: 100, 2: rate, 4: "bad"}[t.config["x"]])
    assert outcome.answer.headline.startswith(start)
    assert outcome.answer.headline.endswith("(1 of 3 trials was lost)")
    assert "1 crashed" in outcome.answer.detail
    assert "crashed: bad" in told(outcome)["trials_lost"]


@pytest.mark.parametrize("status", sorted(set(Status) - {Status.OK, Status.STOPPED_EARLY}))
def test_a_trial_is_lost_whatever_its_failure(tmp_path, status):
    class Failing(Simulator):
        def measure(self, task):
            return (
                task.measurement(status, "bad") if task.config["x"] == 4 else super().measure(task)
            )

    outcome = simulate(tmp_path, line(), Failing(by_x))
    assert outcome.answer.headline.endswith("(1 of 3 trials was lost)")
    assert "trials_lost" in told(outcome)


def test_a_line_of_progress_shows_the_evaluation_that_its_rate_leaves_out(tmp_path):
    class Evaluating(Simulator):
        def measure(self, task):
            return replace(super().measure(task), evaluation_share=0.4)

    listener = Recorder()
    simulate(tmp_path, line(), Evaluating(by_x), listener=listener)
    assert "100 steps/s, evaluation 40%" in listener.lines[0]


@pytest.mark.parametrize("from_round", [0, 2])
def test_a_config_that_met_a_full_disk_is_tried_once_in_each_later_search(tmp_path, from_round):
    def full(task):
        return FULL if task.config["x"] == 4 and task.round >= from_round else by_x(task)

    for _ in range(3):
        backend = Simulator(full)
        outcome = simulate(tmp_path, line(), backend)
        assert [full(task) for task in backend.tasks].count(FULL) == 1
    assert outcome.best.config == {"x": 2}
    assert "Free some space" in told(outcome)["trials_lost"]
    outcome = simulate(tmp_path, line(), by_x)
    assert (outcome.best.config, "trials_lost" in told(outcome)) == ({"x": 4}, False)


def test_a_search_that_gave_up_on_a_full_disk_goes_on(tmp_path):
    space = line(range(1, 9))
    outcome = simulate(tmp_path, space, lambda task: FULL if task.config["x"] > 1 else 100)
    assert "Free some space" in told(outcome)["all_trials_failed"]
    assert simulate(tmp_path, space, by_x).best.config == {"x": 8}


@pytest.mark.parametrize("factor", [0.5, 3])
def test_once_the_baseline_has_changed_the_stored_trials_are_measured_again(tmp_path, factor):
    def changed(task):
        return factor * {1: 100, 2: 150, 3: 120, 4: 50}[task.config["x"]]

    simulate(tmp_path, line(), by_x)
    backend = Simulator(changed)
    outcome = simulate(tmp_path, line([1, 2, 3, 4]), backend)
    assert [task.config["x"] for task in backend.tasks[:6]] == [1, 1, 1, 4, 2, 3]
    assert outcome.best.config == {"x": 2}
    assert (outcome.baseline.rate, outcome.best.rate) == pytest.approx((100 * factor, 150 * factor))
    assert "from 100 env steps/s" in told(outcome)["baseline_changed"]
    backend = Simulator(changed)
    assert simulate(tmp_path, line([1, 2, 3, 4]), backend).best.config == {"x": 2}
    assert backend.tasks == []


def test_a_change_is_found_wherever_a_search_was_interrupted(tmp_path):
    def until(count, model):
        left = iter(range(count))

        def limited(task):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return model(task)

        return limited

    def changed(task):
        return 600 / task.config["x"]

    for cut in range(1, 7):
        for more in (0, 2, 4):
            folder = tmp_path / f"{cut}-{more}"
            for count, model in ((cut, by_x), (more, changed)):
                with pytest.raises(KeyboardInterrupt):
                    simulate(folder, line(), until(count, model))
            outcome = simulate(folder, line(), changed)
            assert (outcome.best_pick, "baseline_changed" in told(outcome)) == ("baseline", True)


def test_an_unchanged_baseline_costs_one_run(tmp_path):
    simulate(tmp_path, line(), by_x)
    backend = Simulator(by_x)
    outcome = simulate(tmp_path, line([1, 2, 3, 4]), backend)
    order = [task.config["x"] for task in backend.tasks]
    assert (order[0], order.count(1)) == (1, 1)
    assert "baseline_changed" not in told(outcome)


@pytest.mark.slow
def test_on_a_noisy_machine_false_alarms_are_rare_and_a_large_change_is_found(tmp_path):
    def alarms(factor, searches):
        count = 0
        for seed in range(searches):
            folder = tmp_path / f"{factor}-{seed}"
            simulate(folder, line([1, 2]), Simulator(by_x, 0.2, seed))
            backend = Simulator(lambda task: factor * by_x(task), 0.2, seed + 1000)
            count += "baseline_changed" in told(simulate(folder, line([1, 2, 3]), backend))
        return count

    assert alarms(1, 100) <= 3
    assert alarms(3, 20) >= 18


def test_rounds_from_before_a_change_do_not_contradict_the_speedup(tmp_path, monkeypatch):
    """As in a folder from a release that did not check the baseline."""
    monkeypatch.delattr(BaselineCheck, "measurement")
    monkeypatch.setattr("autotune.tuning.baseline_change.CHECK_RUNS", 0)
    simulate(tmp_path, line([1, 2]), by_x)
    outcome = simulate(tmp_path, line([1, 4]), lambda task: 3 * by_x(task))
    assert outcome.answer.detail.startswith("1,200 env steps/s, against 300: 4.00x")
    assert math.isclose(outcome.baseline.rate, 300)
    assert "from 100 env steps/s in 3 earlier runs to 300" in told(outcome)["baseline_changed"]


@pytest.mark.parametrize("rounds", [0, 3, 4])
def test_a_search_interrupted_in_confirmation_is_called_unfinished(tmp_path, rounds):
    def model(task):
        if task.round > rounds:
            raise KeyboardInterrupt
        return 100 if task.config["x"] == 1 else (140, 90)[task.round % 2]

    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path, line([1, 2]), model)
    outcome = assess(read_run(tmp_path))
    assert outcome.answer.headline == "Not finished"
    assert "The search has 1 finalist to confirm" in told(outcome)["unfinished"]
