"""The search for the time to a target, on simulated learning curves."""

import math
from dataclasses import replace
from pathlib import Path

import pytest
from simulated_curves import TARGET, Behaviour, CurveLearner
from simulation import Recorder, SimulatedCluster, simulate
from support import toy_experiment

from autotune.errors import TrainerError
from autotune.records.measurements import Ending, ProofRule, Stage, Status
from autotune.report.outcome import assess
from autotune.store.run import read_run
from autotune.tuning.target import schedule
from autotune.tuning.target.planner import plan_target_search

SECONDS = {"a": 10.0, "b": 6.0, "c": 2.0, "d": 30.0}


def by_kind(**changes):
    return lambda config: changes.get(config["kind"], Behaviour(SECONDS[config["kind"]]))


def search(backend, budget=300, target=TARGET, folder="run", listener=None, seed=0, **keys):
    keys = {"space": {"kind": list(SECONDS)}, "baseline": {"kind": "a"}, **keys}
    experiment = toy_experiment(
        objectives={"time_to_target_sec": "min"},
        verify={"target_return": target, **keys.pop("verify", {})},
        budget={"time": budget},
        **keys,
    )
    backend = CurveLearner(backend) if callable(backend) else backend
    return simulate(folder, experiment, backend, seed, listener, plan_target_search)


def codes(outcome):
    return {finding.code for finding in outcome.findings}


def test_the_soonest_config_is_recommended_with_its_payback():
    outcome = search(by_kind())
    assert (outcome.best_pick, outcome.best.config) == ("fastest_to_target", {"kind": "c"})
    assert outcome.answer.headline == "5.00x sooner to a return of 100"
    assert outcome.target.payback_runs == math.ceil(outcome.target.history.spent_sec / (10 - 2))
    assert not codes(outcome)


def test_the_quoted_speedup_comes_only_from_seeds_that_chose_nothing():
    class LuckyInTuning(CurveLearner):
        def measure(self, task):
            self.model = by_kind(c=Behaviour(0.5 if task.stage is Stage.TUNE else 4.0))
            return super().measure(task)

    backend = LuckyInTuning(None)
    outcome = search(backend)
    assert outcome.best.speedup.ratio == pytest.approx(10 / 4)
    assert outcome.best.metrics["time_to_target_sec"] == 4
    assert len({task.seed for task in backend.tasks}) == len(backend.tasks)


@pytest.mark.parametrize("later", ["collapses", "levels off"])
def test_a_config_that_is_worse_past_the_target_gives_way_to_the_next(later):
    outcome = search(by_kind(c=Behaviour(2.0, later=later)), budget=400)
    assert outcome.best.config == {"kind": "b"}
    assert "worse_past_target" in codes(outcome)
    past = outcome.target.past_target
    assert past.own_return > past.baseline_return > 1.5 * TARGET


def test_a_config_that_wavers_above_the_baseline_has_not_collapsed():
    outcome = search(by_kind(a=Behaviour(100.0), c=Behaviour(2.0, later="sags")))
    assert outcome.best.config == {"kind": "c"}
    assert outcome.target.past_target.own_return == pytest.approx(0.7 * TARGET)
    fallen = search(by_kind(a=Behaviour(100.0), c=Behaviour(2.0, later="collapses")), folder="low")
    assert fallen.best.config == {"kind": "b"}


def test_one_long_run_that_never_gets_there_rules_nothing_out():
    class StuckOnce(CurveLearner):
        def measure(self, task):
            long_runs = [own for own in (*self.tasks, task) if own.goal.past_target is None]
            self.model = by_kind(c=Behaviour(100.0 if long_runs == [task] else 2.0))
            return super().measure(task)

    outcome = search(StuckOnce(None))
    assert len(outcome.target.history.long_runs({"kind": "c"})) == 2
    assert outcome.best.config == {"kind": "c"}


def test_a_plateau_that_the_baseline_shares_rules_nothing_out():
    outcome = search(lambda config: Behaviour(SECONDS[config["kind"]], later="levels off"))
    assert outcome.best.config == {"kind": "c"}


def test_knobs_that_do_nothing_leave_the_baseline():
    outcome = search(lambda config: Behaviour(10.0))
    assert (outcome.best_pick, outcome.answer.headline) == ("baseline", "Keep what you have")


@pytest.mark.slow
def test_noise_alone_is_seldom_taken_for_a_gain():
    backends = (CurveLearner(lambda config: Behaviour(10.0), 0.4, seed) for seed in range(120))
    picks = [search(own, folder=f"run{own.seed}", seed=own.seed).best_pick for own in backends]
    assert picks.count("fastest_to_target") <= 6


def test_a_crash_is_reported_and_the_search_goes_on():
    outcome = search(by_kind(c="the loss is NaN"))
    assert outcome.best.config == {"kind": "b"}
    assert "trials_lost" in codes(outcome)


def test_a_baseline_that_crashes_ends_the_search():
    with pytest.raises(TrainerError, match="the loss is NaN"):
        search(by_kind(a="the loss is NaN"))


def test_only_a_guard_or_a_limit_that_the_user_wrote_applies():
    model = by_kind(c=Behaviour(2.0, updates_per_step=0.001, cpu_cores=3))
    assert search(model).best.config == {"kind": "c"}
    guard, limits = {"updates_per_step": {"min": 0.5}}, {"cpu_cores": {"max": 2}}
    assert search(model, folder="guarded", guard=guard).best.config == {"kind": "b"}
    assert search(model, folder="limited", limits=limits).best.config == {"kind": "b"}


def test_a_slow_config_is_capped_and_is_no_failure():
    outcome = search(by_kind())
    slow = next(trial for trial in outcome.trials if trial.config == {"kind": "d"})
    assert (slow.status, slow.failure) == ("stopped_early", None)
    assert "time_to_target_sec" not in slow.metrics
    assert all(run.learning.seconds < 20 for run in outcome.target.history.runs_of(slow.config))


def peaked(config):
    """Its best learning rate is 0.003, ten times the baseline's."""
    return Behaviour(2 * math.exp(0.35 * math.log(config["lr"] / 3e-3) ** 2))


CONTINUOUS = {"space": {"lr": {"min": 1e-4, "max": 0.1, "log": True}}, "baseline": {"lr": 3e-4}}


@pytest.mark.parametrize("budget", [130, pytest.param(300, marks=pytest.mark.slow)])
def test_a_continuous_knob_is_tuned_within_the_budget(budget):
    backend = CurveLearner(peaked, noise=0.15)
    outcome = search(backend, budget, **CONTINUOUS)
    assert 1e-3 < outcome.best.config["lr"] < 9e-3
    assert 0.6 * budget < backend.now < 1.1 * budget


def test_an_automatic_target_rises_with_the_budget():
    listener = Recorder()
    small = search(by_kind(), 100, "auto", "small", listener)
    large = search(by_kind(), 220, "auto", "large")
    assert 0 < small.verification.target < large.verification.target
    assert small.best.config == large.best.config == {"kind": "c"}
    assert "covers the first" in listener.notices[1]
    assert "covers the first" in small.answer.detail


def test_a_budget_that_is_too_small_is_named_early_with_one_that_would_do():
    backend = CurveLearner(lambda config: Behaviour(600.0))
    outcome = search(backend, budget=300)
    assert backend.now < 110
    (finding,) = outcome.findings
    assert finding.code == "budget_too_small"
    assert 10 * 600 < finding.evidence["needed_sec"] < 40 * 600


def test_a_baseline_that_is_too_slow_for_the_budget_is_still_tuned():
    backend, listener = CurveLearner(by_kind(a=Behaviour(600.0))), Recorder()
    outcome = search(backend, budget=300, listener=listener)
    assert "needs over 37.5 s" in listener.notices[1]
    assert outcome.best.config == {"kind": "c"}
    assert outcome.answer.headline.endswith(", or more")
    assert "pilot" not in outcome.answer.detail  # the test's runs were longer
    assert backend.now < 1.1 * 300


def test_a_pilot_that_outlasted_the_tests_runs_is_quoted_beside_them():
    model = by_kind(**dict.fromkeys(SECONDS, Behaviour(600.0)) | {"c": Behaviour(8.0)})
    assert "had not got there after 37.5 s" in search(model, budget=300).answer.detail


def test_a_raised_budget_gives_a_pilot_that_was_cut_short_more_time():
    model = by_kind(a=Behaviour(30.0))
    assert len(search(model, budget=100).target.history.pilots) == 1
    outcome = search(model, budget=900)
    assert outcome.target.history.baseline_sec == pytest.approx(30)
    assert outcome.answer.headline == "15.0x sooner to a return of 100"


def test_a_target_that_needs_no_learning_is_refused():
    outcome = search(by_kind(), target=-5)
    assert (codes(outcome), outcome.best_pick) == ({"target_too_low"}, "baseline")


def test_a_search_resumes_from_any_point_as_if_it_had_not_stopped():
    whole = CurveLearner(by_kind(), noise=0.2)
    expected = search(whole, folder="whole")
    for count in range(len(whole.tasks)):
        with pytest.raises(KeyboardInterrupt):
            search(CurveLearner(by_kind(), noise=0.2, stop_after=min(count, 1)))
        so_far = assess(read_run(Path("run")))
        assert so_far.best_pick in (None, "baseline")
        assert so_far.answer.headline in ("Not finished", "Nothing to recommend yet")
    assert search(CurveLearner(by_kind(), noise=0.2)).answer == expected.answer
    again = CurveLearner(by_kind())
    assert search(again).answer == expected.answer
    assert not again.tasks


@pytest.mark.slow
def test_a_raised_budget_tunes_on_and_tests_on_new_seeds():
    first = search(CurveLearner(peaked, noise=0.15), 130, **CONTINUOUS)
    more = CurveLearner(peaked, noise=0.15)
    second = search(more, 260, **CONTINUOUS)
    assert more.now < 1.1 * 260 - first.target.history.spent_sec
    assert Stage.TUNE in {task.stage for task in more.tasks}
    assert second.target.winner.runs.keys().isdisjoint(first.target.winner.runs)


def test_another_target_in_the_same_folder_gets_the_whole_budget():
    search(by_kind(), budget=150)
    outcome = search(by_kind(), budget=150, target=120)
    assert outcome.answer.headline.endswith("sooner to a return of 120")


def test_a_far_higher_target_in_the_same_folder_is_still_tried():
    model = by_kind(a=Behaviour(18.0), c=Behaviour(0.5), b=Behaviour(30.0))
    first = search(model, budget=150, target=10)
    assert search(model, budget=150, target=240).best.config == {"kind": "c"}
    assert search(model, budget=150, target=10).answer == first.answer


def test_several_nodes_share_the_runs():
    cluster = SimulatedCluster(CurveLearner(by_kind()), ["x", "y", "z"])
    outcome = search(cluster)
    assert outcome.best.config == {"kind": "c"}
    assert {run.node for run in outcome.target.history.runs} == {"x", "y", "z"}


def test_a_run_for_speed_that_reaches_the_target_counts_as_training():
    def model(config):
        return Behaviour(10 / config["envs"] ** 1.5)

    outcome = search(model, 120, space={"envs": list(range(1, 17))}, baseline={"envs": 1})
    assert any(
        run.learning.goal.speed_only and run.learning.ending == "reached"
        for run in outcome.target.history.runs
    )
    assert outcome.best.config["envs"] >= 8


def test_a_config_that_was_capped_under_a_collapsing_leader_gets_another_run():
    kinds = {
        "a": Behaviour(10.0),
        "b": Behaviour(5.0),
        "c": Behaviour(1.0, 9000, later="collapses"),
    }
    for seed, order in enumerate(("abc", "acb")):
        space = {"kind": list(order)}
        outcome = search(by_kind(**kinds), 200, folder=order, seed=seed, space=space)
        assert outcome.best.config == {"kind": "b"}


def test_a_slow_start_counts_against_a_config():
    outcome = search(by_kind(c=Behaviour(2.0, extra_start_sec=12)), budget=600)
    assert outcome.best.config == {"kind": "b"}
    outcome = search(by_kind(c=Behaviour(2.0, extra_start_sec=2)), folder="less")
    assert (outcome.best.speedup.ratio, outcome.target.saved_sec) == (2.5, 6)
    assert "longer to start" in outcome.answer.detail


@pytest.mark.parametrize("budget", [60, 100, 140, 200])
def test_slow_starts_give_an_answer_or_a_budget_that_gives_one(budget):
    backend = CurveLearner(by_kind(), startup_sec=12)
    outcome = search(backend, budget)
    assert backend.now < 1.1 * budget
    if outcome.best.is_baseline:
        (finding,) = outcome.findings
        outcome = search(CurveLearner(by_kind(), startup_sec=12), finding.evidence["needed_sec"])
    assert outcome.best.config == {"kind": "c"}


def test_a_baseline_that_levels_off_is_not_told_to_wait():
    outcome = search(lambda config: Behaviour(10.0, later="levels off"), target=240)
    assert codes(outcome) == {"baseline_did_not_learn"}


@pytest.mark.parametrize(("slow_kind", "factor"), [("c", 2.2), ("a", 2.0)])
def test_a_test_that_runs_late_has_fewer_seeds_and_still_ends_in_a_verdict(slow_kind, factor):
    class LateInTheTest(CurveLearner):
        def measure(self, task):
            seconds = {"a": 8.0, "c": 3.0}
            tests = [own for own in self.tasks if own.stage is Stage.TEST]
            if task.stage is Stage.TEST and (slow_kind == "a" or not tests):
                seconds[slow_kind] *= factor
            self.model = lambda config: Behaviour(seconds[config["kind"]])
            return super().measure(task)

    for budget in (100, 120, 150):
        backend = LateInTheTest(None)
        space = {"kind": ["a", "c"], "idle": list(range(6))}
        keys = {"space": space, "baseline": {"kind": "a", "idle": 0}, "folder": f"run{budget}"}
        outcome = search(backend, budget, **keys)
        assert len(outcome.verification.baseline.runs) >= 3
        assert len(outcome.target.finalist.runs) >= 3
        assert backend.now < 1.1 * budget


@pytest.mark.parametrize("budget", [40, 120])
def test_each_knob_has_its_run_for_speed_even_on_a_small_budget(budget):
    names = ("envs", "n_steps", "epochs", "batch")
    keys = {"space": {name: [1, 8, 64] for name in names}, "baseline": dict.fromkeys(names, 8)}
    runs = search(lambda config: Behaviour(3.0), budget, **keys).target.history.runs
    brief = [run.config for run in runs if run.learning.goal.speed_only]
    assert all(any(config[name] != 8 for config in brief) for name in names)


class StuckInTheTest(CurveLearner):
    """The finalist never gets there on those of its seeds whose places are given."""

    def __init__(self, places):
        super().__init__(None)
        self.places = places

    def measure(self, task):
        own = [t for t in self.tasks if t.stage is Stage.TEST and t.config == task.config]
        is_stuck = task.stage is Stage.TEST and len(own) in self.places
        self.model = by_kind(a=Behaviour(14.0), c=Behaviour(100.0 if is_stuck else 1.5))
        return super().measure(task)


@pytest.mark.parametrize("places", [{0}, {0, 1}, {3, 6}])
def test_a_large_gain_is_proved_though_some_seeds_never_get_there(places):
    backend = StuckInTheTest(places)
    outcome = search(backend, 120)
    assert outcome.best.config == {"kind": "c"}
    (finding,) = outcome.findings
    assert (finding.code, finding.evidence["missed"]) == ("slow_on_some_seeds", len(places))
    assert backend.now < 1.1 * 120


def test_a_config_that_is_stuck_on_over_a_third_of_its_seeds_is_not_recommended():
    outcome = search(StuckInTheTest({1, 3, 5, 7}), 350)
    assert outcome.target.finalist.trial.config == {"kind": "c"}
    assert outcome.best.is_baseline


@pytest.mark.parametrize("reason", ["KeyError: 'final_observation'", "the loss is NaN"])
def test_a_crash_past_the_target_counts_unless_the_baseline_has_the_same(reason):
    class CrashesLater(CurveLearner):
        def measure(self, task):
            run = super().measure(task)
            if task.goal.past_target == 1:
                return run
            own = reason if task.config == {"kind": "c"} else "KeyError: 'final_observation'"
            learning = replace(run.learning, ending=Ending.FAILED)
            return replace(run, status=Status.CRASHED, reason=own, learning=learning)

    outcome = search(CrashesLater(by_kind()))
    assert outcome.best.config == {"kind": "b" if "NaN" in reason else "c"}
    assert "final_observation" in outcome.findings[0].message
    assert outcome.findings[0].code == "baseline_failed"


def test_speed_is_measured_first_even_if_the_baseline_is_quick():
    def model(config):
        speed = config["envs"] ** 0.3 * (3 if config["kind"] == "native" else 1)
        return Behaviour(2 / speed, 1000 * speed, cycle_sec=0.02)

    space = {"envs": [1, 2, 4, 8, 16, 32, 64], "kind": ["sync", "native"]}
    outcome = search(model, 60, space=space, baseline={"envs": 1, "kind": "sync"})
    assert outcome.target.history.runs[1].learning.goal.speed_only
    assert outcome.best.config["kind"] == "native"


@pytest.mark.parametrize("seed", range(3))
def test_a_trainer_that_learns_by_its_updates_is_not_led_to_its_last_step(seed):
    """With few updates, runs are quick, and end at the script's total steps untrained."""

    def replay_trainer(config):
        updates, batch = config["updates"] / config["envs"] / config["every"], config["batch"]
        learn_sec = updates * (0.004 + batch * 4e-5)
        step_sec = 0.0005 / config["envs"] + learn_sec
        steps = 5000 * updates**-0.9 * (256 / batch) ** 0.05
        shares = {"learn_share": learn_sec / step_sec, "total_steps": 20_000}
        return Behaviour(steps * step_sec, 1 / step_sec, updates, updates * batch, **shares)

    space = {name: [1, 2, 4, 8, 16] for name in ("envs", "every", "updates")}
    space["batch"] = [32, 64, 128, 256, 512]
    baseline = {"envs": 1, "every": 1, "updates": 1, "batch": 256}
    backend = CurveLearner(replay_trainer, 0.1, seed)
    outcome = search(backend, 600, seed=seed, space=space, baseline=baseline)
    assert replay_trainer(baseline).seconds > 2 * replay_trainer(outcome.best.config).seconds
    endings = [run.learning.ending for run in outcome.target.history.runs]
    assert endings.count("finished") <= 3


@pytest.mark.parametrize("later", ["rises", "collapses"])
def test_on_a_tight_budget_a_tuning_run_serves_as_the_run_past_the_target(later):
    model = by_kind(a=Behaviour(60.0), c=Behaviour(12.0, later=later))
    outcome = search(model, 300, space={"kind": ["a", "c"]})
    first, *_ = outcome.target.history.long_runs({"kind": "c"})
    assert first.log.endswith("tune.log")
    assert outcome.best.is_baseline == (later == "collapses")


@pytest.mark.parametrize(("budget", "asked", "given"), [(200, 5, 5), (900, 5, 15), (900, 4, 4)])
def test_an_ample_budget_buys_more_seeds_than_the_default(budget, asked, given):
    keys = {"space": {"kind": ["a", "b"]}, "verify": {"seeds": asked}}
    outcome = search(by_kind(), budget, **keys)
    assert (len(outcome.verification.baseline.runs), outcome.best.config) == (given, {"kind": "b"})


def test_a_test_that_was_stored_without_its_rule_stays_finished_with_its_verdict(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(schedule, "new_rule", lambda *_: ProofRule(False, 5))
        expected = search(CurveLearner(by_kind(), noise=0.2), 900)
    run = read_run(Path("run"))
    run = replace(run, measurements=[replace(own, rule=None) for own in run.measurements])
    assert assess(run).answer == expected.answer
    assert "median of 6 seeds" in expected.answer.detail
