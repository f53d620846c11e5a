"""The decisions of a learning check, on a simulated trainer."""

import random
from dataclasses import replace

import pytest
from simulated_learning import FOLDER, NEVER, Learner, by_batch, space_for, speed, verify
from simulation import Recorder, Simulator, simulate
from support import rows, summary, toy_experiment

from autotune.errors import TrainerError
from autotune.records.measurements import RATE, Ending, Goal, LearningResult
from autotune.report.outcome import assess
from autotune.store import codec
from autotune.store.run import read_run
from autotune.tuning.verify.planner import plan_verification
from autotune.tuning.verify.verdicts import derived_target
from autotune.tuning.verify.wording import learning_note


def verdicts(outcome):
    return {arm.trial.config["batch"]: arm.verdict for arm in outcome.verification.arms}


def test_finalists_span_the_trade_off_and_share_fresh_seeds_in_rotation():
    outcome, backend = verify(by_batch(b32=10, b64=10, b128=10))
    configs = [tuple(task.config.values()) for task in backend.tasks]
    assert configs[:4] == [(32, 1), (128, 4), (64, 4), (32, 4)]  # not (128, 3), the backend-up
    assert configs[4:8] == configs[1:4] + configs[:1]
    assert [task.seed for task in backend.tasks] == [
        s for s in range(2000, 7000, 1000) for _ in "abcd"
    ]
    assert not any(task.speed_trial for task in backend.tasks)
    assert "at most 101 min" in backend.listener.notices[0]  # 20 runs of 300 s and their start
    assert set(verdicts(outcome).values()) == {"as_good"}


def test_a_fastest_config_that_never_learns_is_dropped_early_and_never_recommended():
    outcome, backend = verify(by_batch(b32=[40, 50, 45, 42, 48], b64=[9, 8, 10, 12, 7], b128=NEVER))
    assert verdicts(outcome) == {128: "worse", 64: "as_good", 32: "as_good"}
    assert (outcome.best_pick, outcome.best.config["batch"]) == ("fastest_to_target", 64)
    limits = [task.goal.limit_sec for task in backend.tasks if task.config["batch"] == 128]
    assert limits == [80, 80, 100]
    facts = summary(FOLDER)
    assert facts["picks"]["fastest"]["learning"] == "worse"
    chosen = facts["verify"]["finalists"][1]
    assert (chosen["time_ratio"], chosen["reached"], chosen["steps_to_target"]) == (0.2, 5, 1000)
    assert chosen["time_ratio_interval"] == [
        0.1667,
        0.25,
    ]  # 7/42 and 10/40, the fifth from each end
    assert facts["verify"]["finalists"][0]["time_ratio_interval"][1] is None
    assert outcome.answer.headline == "5.00x sooner to a return of -200"
    table = rows(FOLDER / "verify.csv")
    assert len(table) == len(backend.tasks) == 18
    assert {
        (r["reached"], r["time_to_target_sec"]) for r in table if r["params_batch"] == "128"
    } == {("false", "")}


@pytest.mark.parametrize(
    ("times", "verdict"),
    [
        ([5, 6, 7, 8, 9], "as_good"),
        ([5, 6, 7, 8, NEVER], "inconclusive"),  # dropping that seed would make it as good
        ([5, 6, 7, 8, "ends"], "inconclusive"),
        ([5, 15, 18, 30, 40], "inconclusive"),
        ([30, 31, 32, 33, 34], "worse"),
        ([5, 5, "ends", "ends", "ends"], "worse"),
        ([5, 5, 5, 5, "crashes"], "worse"),
    ],
)
def test_the_rule(times, verdict):
    outcome, _ = verify(by_batch(b32=[18, 19, 20, 21, 22], b64=NEVER, b128=times))
    assert verdicts(outcome)[128] == verdict
    assert (outcome.best.config["batch"] == 128) == (verdict != "worse")
    if "crashes" in times:
        assert "the loss is NaN" in learning_note(outcome.verification, outcome.picks["fastest"])


def test_with_every_finalist_worse_the_answer_is_to_keep_the_baseline():
    class OnlyTheBaseline(Learner):
        def measure(self, task):
            self.model = lambda *_: 10 if task.config["envs"] == 1 else NEVER
            return super().measure(task)

    outcome, backend = verify(OnlyTheBaseline(None))
    assert (outcome.best_pick, outcome.answer.headline) == ("baseline", "Keep what you have")
    assert len(backend.tasks) == 30  # three seeds each, for the baseline and nine finalists


@pytest.mark.parametrize(
    ("baseline", "finalist"), [([20, 20, 20, 20, NEVER], 200), ([20, 20, *[NEVER] * 3], NEVER)]
)
def test_what_only_looks_worse_is_not_recommended_either(baseline, finalist):
    outcome, _ = verify(by_batch(b32=baseline, b64=finalist, b128=finalist))
    assert verdicts(outcome)[128] == "inconclusive"
    assert outcome.best.config["batch"] == 32


@pytest.mark.parametrize("fault", ["crashes", NEVER])
@pytest.mark.parametrize("edit", [{"seeds": 10}, {"target_return": -150}])
def test_an_edit_does_not_bring_a_worse_config_back(fault, edit):
    verify(by_batch(b32=10, b64=5, b128=fault))
    space = space_for(**edit)
    assert simulate(FOLDER, space, Simulator(speed)).best.config["batch"] != 128


def test_a_finalist_within_the_limits_may_be_slower_than_a_baseline_beyond_them():
    outcome, _ = verify(
        Learner(lambda batch, seed: 10 if batch == 32 else 50), limits={RATE: {"min": 100}}
    )
    assert outcome.best_pick == "fastest_to_target"
    assert "within the limits" in outcome.answer.headline


def test_a_target_outlives_more_time_and_a_disturbed_pilot_is_repeated():
    outcomes = iter([NEVER, *[10] * 99])
    backend = Learner(lambda *_: next(outcomes), disturbed=(1,))
    assert verify(backend, target_return=None)[0].verification.target == -180
    assert verify(lambda *_: 10, target_return=None, time=900)[1].tasks == []


def test_two_seeds_prove_nothing():
    outcome, _ = verify(by_batch(b32=100, b64=1, b128=1), seeds=2)
    assert set(verdicts(outcome).values()) == {"inconclusive"}
    assert "not beyond doubt" in outcome.answer.headline


def test_a_run_cut_off_beside_a_lucky_baseline_is_made_again():
    outcome, backend = verify(by_batch(b32=[2, 40, 40, 40, 40], b64=10, b128=10))
    assert [arm.reached for arm in outcome.verification.arms] == [{1, 2, 3, 4, 5}] * 3
    assert "superseded" in {row["role"] for row in rows(FOLDER / "verify.csv")}
    assert len(backend.tasks) > 20


def test_the_target_comes_from_a_pilot_on_a_seed_of_its_own():
    outcome, backend = verify(by_batch(b32=10, b64=5, b128=5), target_return=None)
    pilot, *rest = backend.tasks
    assert (pilot.goal.target_return, pilot.goal.limit_sec) == (None, 150)
    assert pilot.seed not in {task.seed for task in rest}
    assert {task.goal.target_return for task in rest} == {-180} == {outcome.verification.target}


def test_a_pilot_that_rises_only_by_noise_gives_no_target():
    rng = random.Random(0)
    for _ in range(100):
        curve = tuple((n, n, rng.gauss(20, 3)) for n in range(100))
        flat = LearningResult(Goal(None, 9, 20), Ending.TIME_UP, 9, 9, 9, 1, curve, noise=3)
        target = derived_target(flat)
        assert target is None or curve[0][2] < 15
    assert derived_target(replace(flat, curve=((0, 0, 20), (1, 1, 120)))) == 100


@pytest.mark.parametrize(("target", "runs"), [(None, 1), (-200, 12)])
def test_a_baseline_that_does_not_learn_is_named(target, runs):
    outcome, backend = verify(lambda *_: NEVER, target_return=target)
    assert "baseline_did_not_learn" in [finding.code for finding in outcome.findings]
    assert set(verdicts(outcome).values()) == {"inconclusive"}
    assert (len(backend.tasks), "fastest_to_target" in outcome.picks) == (runs, False)


def test_a_finalist_can_beat_a_baseline_that_is_too_slow_for_the_time():
    outcome, _ = verify(by_batch(b32=NEVER, b64=30, b128=NEVER))
    assert outcome.answer.headline == "At least 10.0x sooner to a return of -200"
    assert verdicts(outcome) == {128: "inconclusive", 64: "as_good", 32: "inconclusive"}


def test_a_target_met_without_learning_proves_nothing():
    outcome, _ = verify(lambda *_: 0.1)
    assert "target_too_low" in [finding.code for finding in outcome.findings]
    assert set(verdicts(outcome).values()) == {"inconclusive"}


def test_it_resumes_at_the_interrupted_run_and_keeps_what_an_edit_leaves_valid():
    model = by_batch(b32=10, b64=5, b128=5)
    with pytest.raises(KeyboardInterrupt):
        verify(Learner(model, stop_after=7))
    assert len(verify(model)[1].tasks) == 13
    assert verify(model)[1].tasks == []
    assert len(verify(model, seeds=6)[1].tasks) == 4
    assert len(verify(model, target_return=-150)[1].tasks) == 20


@pytest.mark.parametrize(("disturbed", "runs"), [((3,), 21), (range(99), 21), ((3, 9), 22)])
def test_a_disturbed_run_is_repeated_unless_the_load_is_steady(disturbed, runs):
    assert len(verify(Learner(lambda *_: 10, disturbed=disturbed))[1].tasks) == runs


def test_a_pilot_that_crashes_is_an_error_and_is_tried_again():
    with pytest.raises(TrainerError, match="the loss is NaN"):
        verify(lambda *_: "crashes", target_return=None)
    assert verify(lambda *_: 10, target_return=None)[0].verification.target == -180


@pytest.mark.parametrize("nodes", ["ab", "abcdefg"])
def test_on_a_cluster_a_seed_keeps_to_one_node_and_the_verdicts_are_the_same(nodes):
    outcome, backend = verify(by_batch(b32=10, b64=5, b128=NEVER), nodes, target_return=None)
    assert outcome.best.config["batch"] == 64
    assert [arm.verdict for arm in outcome.verification.arms][:2] == ["worse", "as_good"]
    assert [task.round for task in backend.tasks].count(0) == 1
    assert len({(task.round, task.node) for task in backend.tasks}) == 6
    assert len({task.node for task in backend.tasks}) == min(len(nodes), 5)


def test_a_learning_run_that_is_lost_with_its_node_is_made_again():
    def dies(task):
        return task.node == "b" and task.config["batch"] == 128

    outcome, backend = verify(by_batch(b32=10, b64=5, b128=3), ["broken", "a", "b"], dies)
    assert (outcome.best.config["batch"], outcome.verdict(outcome.best)) == (128, "as_good")
    assert {task.node for task in backend.tasks} == {"a", "b"}


@pytest.mark.parametrize(("steps", "is_told"), [(1400, False), (2000, True)])
def test_needing_far_more_env_steps_is_told(steps, is_told):
    class Hungry(Learner):
        def measure(self, task):
            run = super().measure(task)
            own = 1000 if task.config["envs"] == 1 else steps
            return replace(run, learning=replace(run.learning, steps=own))

    outcome, _ = verify(Hungry(lambda batch, seed: 40 if batch == 32 else 10))
    assert (
        "It needed 2.00x the env steps" in learning_note(outcome.verification, outcome.best)
    ) == is_told
    assert ("the env steps" in learning_note(outcome.verification, outcome.best)) == is_told


def by_speed(learner, count):
    """Searches and verifies configs that differ only in speed. Batch 1 is the baseline."""
    space = toy_experiment(
        space={"batch": [2**n for n in range(count)]},
        baseline={"batch": 1},
        verify={"target_return": -200},
    )
    simulate(FOLDER, space, lambda task: 100 * task.config["batch"])
    listener = Recorder()
    return simulate(FOLDER, space, learner, listener=listener, workflow=plan_verification), listener


@pytest.mark.parametrize("fault", [NEVER, "crashes", 45])
@pytest.mark.parametrize("good", [2, 4, 8, 16, 32])
def test_when_every_finalist_is_worse_the_next_candidates_are_checked(good, fault):
    learner = Learner(lambda batch, seed: {1: 30, good: 10}.get(batch, fault))
    outcome, listener = by_speed(learner, 7)
    assert (outcome.best.config, outcome.answer.headline[:12]) == ({"batch": good}, "3.00x sooner")
    assert "up to 6 more" in listener.notices[0]
    assert "the check goes on to trials" in listener.notices[1]
    again = Learner(learner.model)
    assert (by_speed(again, 7)[0].best.config, again.tasks) == ({"batch": good}, [])


def test_the_further_candidates_are_bounded():
    outcome, _ = by_speed(Learner(lambda batch, seed: 30 if batch == 1 else NEVER), 12)
    assert (outcome.answer.headline, len(outcome.verification.arms)) == ("Keep what you have", 7)
    assert "Other fast trials were not checked" in outcome.answer.detail


@pytest.mark.parametrize(
    ("failure", "code"), [("fills the disk", "trials_lost"), ("is not counted", "probe_failed")]
)
def test_a_failure_that_is_not_the_configs_gives_no_verdict_and_is_run_again(failure, code):
    outcome, backend = verify(by_batch(b32=10, b64=5, b128=failure))
    assert verdicts(outcome) == {128: "not_checked", 64: "as_good", 32: "as_good"}
    assert [task.config["batch"] for task in backend.tasks].count(128) == 1
    assert code in [finding.code for finding in outcome.findings]
    outcome, backend = verify(by_batch(b32=10, b64=5, b128=2))
    assert (outcome.best.config["batch"], len(backend.tasks)) == (128, 5)


def test_runs_with_biased_returns_are_shown_with_a_finding_until_verify_makes_them_again():
    class Released(Learner):
        def measure(self, task):
            run = super().measure(task)
            runs.append(
                replace(run, learning=replace(run.learning, goal=replace(task.goal, smoothing=1)))
            )
            return run

    runs = []
    verify(Released(by_batch(b32=10, b64=5, b128=2)))
    stored = map(codec.encode, [*read_run(FOLDER).speed_runs, *runs])
    (FOLDER / "measurements.jsonl").write_bytes(b"".join(stored))
    outcome = assess(read_run(FOLDER))
    assert outcome.best.config["batch"] == 128
    assert "returns_biased" in [finding.code for finding in outcome.findings]
    outcome, _ = verify(by_batch(b32=10, b64=5, b128=NEVER))
    assert outcome.best.config["batch"] == 64
    assert "returns_biased" not in [finding.code for finding in outcome.findings]


def test_learning_runs_from_before_the_baseline_changed_are_made_again():
    verify(by_batch(b32=10, b64=5, b128=2))
    space = toy_experiment(
        space={"batch": [32, 64, 128], "envs": [1, 2, 3, 4]},
        baseline={"batch": 32, "envs": 1},
        verify={"target_return": -200},
    )
    outcome = simulate(FOLDER, space, lambda task: speed(task) | {RATE: 3 * speed(task)[RATE]})
    assert any("learning runs were made before" in f.message for f in outcome.findings)
    learner = Learner(by_batch(b32=10, b64=5, b128=NEVER))
    outcome = simulate(FOLDER, space, learner, workflow=plan_verification)
    assert outcome.best.config["batch"] == 64


@pytest.mark.parametrize("factor", [1, 2])
def test_a_speed_that_changed_before_more_seeds_were_added_is_named(factor):
    class Slowed(Learner):
        def measure(self, task):
            run = super().measure(task)
            return replace(
                run, learning=replace(run.learning, seconds=factor * run.learning.seconds)
            )

    model = by_batch(b32=10, b64=5, b128=2)
    verify(model, seeds=3)
    outcome, _ = verify(Slowed(model), seeds=5)
    assert ("baseline_changed" in [finding.code for finding in outcome.findings]) == (factor > 1)
