"""The decisions of a learning check, on a simulated trainer."""

import math
import random
from dataclasses import replace
from pathlib import Path

import pytest
from scipy.stats import mannwhitneyu
from support import Silent, SimulatedCluster, Simulator, rows, simulate, space_of, summary

from autotune.analysis.learning import derived_target
from autotune.analysis.time_ratio import time_ratio
from autotune.errors import TrainerError
from autotune.operations import rebuild_outputs
from autotune.records import RATE, Ending, Goal, Learning, Status, Trainer, TrainerId
from autotune.report.learning_words import learning_note
from autotune.report.words import answer
from autotune.store import open_journal
from autotune.study.verify import Verifier
from autotune.trial.nodes import OneMachine

NEVER = math.inf
FOLDER = Path("run")


class Learner(OneMachine):
    """``model(batch, seed number)`` gives the seconds to the target, "ends" or "crashes"."""

    def __init__(self, model, stop_after=None, disturbed=()):
        self.model, self.jobs, self.stop_after, self.disturbed = model, [], stop_after, disturbed

    def measure(self, job):
        if len(self.jobs) == self.stop_after:
            raise KeyboardInterrupt
        if job.goal is None:  # a node is tried out
            return job.blank(Status.CRASHED if job.node == "broken" else Status.OK, "no module")
        self.jobs.append(job)
        given, goal = self.model(job.config["batch"], job.round), job.goal
        run = job.blank(Status.OK)
        if given == "crashes":
            run = replace(run, status=Status.CRASHED, reason="the loss is NaN")
            ending, seconds, level = Ending.FAILED, 3.0, -500
        elif given == "ends":
            ending, seconds, level = Ending.FINISHED, 3.0, -500
        elif goal.target_return is None or given > goal.limit_sec:
            level = -100 if given <= goal.limit_sec else -500
            ending, seconds = Ending.TIME_UP, goal.limit_sec
        else:
            ending, seconds, level = Ending.REACHED, given, goal.target_return
        curve = ((0.1, 10, -500), (seconds, 1000, level))[given == 0.1 :]
        learning = Learning(goal, ending, seconds, 1000, 50, 1.0, curve, noise=5)
        disturbance = "others" if len(self.jobs) in self.disturbed else ""
        return replace(run, learning=learning, disturbance=disturbance)


def speed(job):
    batch, envs = job.config["batch"], job.config["envs"]
    return {RATE: batch * (1 + envs / 4), "updates_per_step": 8 / batch}


def space_for(limits=None, **settings):
    """The finalists have batch 128, 64 and 32. The baseline has 32 and one env."""
    return space_of(
        space={"batch": [32, 64, 128], "envs": [1, 3, 4]},
        baseline={"batch": 32, "envs": 1},
        verify={"target_return": -200, **settings},
        limits=limits,
    )


def verify(model, nodes=None, dies=lambda job: False, **settings):
    space = space_for(**settings)
    simulate(FOLDER, space, Simulator(speed))
    runner = model if isinstance(model, Learner) else Learner(model)
    with open_journal(FOLDER, space, Trainer(TrainerId(space.request.label), "."), 0) as journal:
        runner.listener = Silent()
        where = SimulatedCluster(runner, nodes, dies) if nodes else runner
        Verifier(journal, where, runner.listener).run()
        return rebuild_outputs(journal.run), runner


def by_batch(**times):
    return lambda batch, seed: (
        given[seed - 1] if isinstance(given := times[f"b{batch}"], list) else given
    )


def verdicts(outcome):
    return {arm.trial.config["batch"]: arm.verdict for arm in outcome.verification.arms}


def test_finalists_span_the_trade_off_and_share_fresh_seeds_in_rotation():
    outcome, runner = verify(by_batch(b32=10, b64=10, b128=10))
    configs = [tuple(job.config.values()) for job in runner.jobs]
    assert configs[:4] == [(32, 1), (128, 4), (64, 4), (32, 4)]  # not (128, 3), the runner-up
    assert configs[4:8] == configs[1:4] + configs[:1]
    assert [job.seed for job in runner.jobs] == [s for s in range(2000, 7000, 1000) for _ in "abcd"]
    assert not any(job.speed_trial for job in runner.jobs)
    assert "at most 101 min" in runner.listener.notices[0]  # 20 runs of 300 s and their start
    assert set(verdicts(outcome).values()) == {"as_good"}


def test_a_fastest_config_that_never_learns_is_dropped_early_and_never_recommended():
    outcome, runner = verify(by_batch(b32=[40, 50, 45, 42, 48], b64=[9, 8, 10, 12, 7], b128=NEVER))
    assert verdicts(outcome) == {128: "worse", 64: "as_good", 32: "as_good"}
    assert (outcome.best_pick, outcome.best.config["batch"]) == ("fastest_to_target", 64)
    limits = [job.goal.limit_sec for job in runner.jobs if job.config["batch"] == 128]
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
    assert answer(outcome).headline == "5.00x sooner to a return of -200"
    table = rows(FOLDER / "verify.csv")
    assert len(table) == len(runner.jobs) == 18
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
        assert "the loss is NaN" in learning_note(outcome, outcome.picks["fastest"])


def test_with_every_finalist_worse_the_answer_is_to_keep_the_baseline():
    class OnlyTheBaseline(Learner):
        def measure(self, job):
            self.model = lambda *_: 10 if job.config["envs"] == 1 else NEVER
            return super().measure(job)

    outcome, runner = verify(OnlyTheBaseline(None))
    assert (outcome.best_pick, answer(outcome).headline) == ("baseline", "Keep what you have")
    assert len(runner.jobs) == 12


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
    assert "within the limits" in answer(outcome).headline


def test_a_target_outlives_more_time_and_a_disturbed_pilot_is_repeated():
    outcomes = iter([NEVER, *[10] * 99])
    runner = Learner(lambda *_: next(outcomes), disturbed=(1,))
    assert verify(runner, target_return=None)[0].verification.target == -180
    assert verify(lambda *_: 10, target_return=None, time=900)[1].jobs == []


def test_two_seeds_prove_nothing():
    outcome, _ = verify(by_batch(b32=100, b64=1, b128=1), seeds=2)
    assert set(verdicts(outcome).values()) == {"inconclusive"}
    assert "not beyond doubt" in answer(outcome).headline


def test_a_run_cut_off_beside_a_lucky_baseline_is_made_again():
    outcome, runner = verify(by_batch(b32=[2, 40, 40, 40, 40], b64=10, b128=10))
    assert [arm.reached for arm in outcome.verification.arms] == [{1, 2, 3, 4, 5}] * 3
    assert "superseded" in {row["role"] for row in rows(FOLDER / "verify.csv")}
    assert len(runner.jobs) > 20


def test_the_target_comes_from_a_pilot_on_a_seed_of_its_own():
    outcome, runner = verify(by_batch(b32=10, b64=5, b128=5), target_return=None)
    pilot, *rest = runner.jobs
    assert (pilot.goal.target_return, pilot.goal.limit_sec) == (None, 150)
    assert pilot.seed not in {job.seed for job in rest}
    assert {job.goal.target_return for job in rest} == {-180} == {outcome.verification.target}


def test_a_pilot_that_rises_only_by_noise_gives_no_target():
    rng = random.Random(0)
    for _ in range(100):
        curve = tuple((n, n, rng.gauss(20, 3)) for n in range(100))
        flat = Learning(Goal(None, 9, 20), Ending.TIME_UP, 9, 9, 9, 1, curve, noise=3)
        target = derived_target(flat)
        assert target is None or curve[0][2] < 15
    assert derived_target(replace(flat, curve=((0, 0, 20), (1, 1, 120)))) == 100


@pytest.mark.parametrize(("target", "runs"), [(None, 1), (-200, 12)])
def test_a_baseline_that_does_not_learn_is_named(target, runs):
    outcome, runner = verify(lambda *_: NEVER, target_return=target)
    assert "baseline_did_not_learn" in [finding.code for finding in outcome.findings]
    assert set(verdicts(outcome).values()) == {"inconclusive"}
    assert (len(runner.jobs), "fastest_to_target" in outcome.picks) == (runs, False)


def test_a_finalist_can_beat_a_baseline_that_is_too_slow_for_the_time():
    outcome, _ = verify(by_batch(b32=NEVER, b64=30, b128=NEVER))
    assert answer(outcome).headline == "At least 10.0x sooner to a return of -200"
    assert verdicts(outcome) == {128: "inconclusive", 64: "as_good", 32: "inconclusive"}


def test_a_target_met_without_learning_proves_nothing():
    outcome, _ = verify(lambda *_: 0.1)
    assert "target_too_low" in [finding.code for finding in outcome.findings]
    assert set(verdicts(outcome).values()) == {"inconclusive"}


def test_it_resumes_at_the_interrupted_run_and_keeps_what_an_edit_leaves_valid():
    model = by_batch(b32=10, b64=5, b128=5)
    with pytest.raises(KeyboardInterrupt):
        verify(Learner(model, stop_after=7))
    assert len(verify(model)[1].jobs) == 13
    assert verify(model)[1].jobs == []
    assert len(verify(model, seeds=6)[1].jobs) == 4
    assert len(verify(model, target_return=-150)[1].jobs) == 20


@pytest.mark.parametrize(("disturbed", "runs"), [((3,), 21), (range(99), 21), ((3, 9), 22)])
def test_a_disturbed_run_is_repeated_unless_the_load_is_steady(disturbed, runs):
    assert len(verify(Learner(lambda *_: 10, disturbed=disturbed))[1].jobs) == runs


def test_a_pilot_that_crashes_is_an_error_and_is_tried_again():
    with pytest.raises(TrainerError, match="the loss is NaN"):
        verify(lambda *_: "crashes", target_return=None)
    assert verify(lambda *_: 10, target_return=None)[0].verification.target == -180


@pytest.mark.parametrize("sizes", [(3, 3), (5, 5), (4, 7), (12, 12)])
def test_the_interval_agrees_with_the_exact_mann_whitney_test(sizes):
    rng = random.Random(0)
    own, theirs = ([rng.lognormvariate(0, 1) for _ in range(size)] for size in sizes)
    low, _ = time_ratio([(t, t) for t in own], [(t, t) for t in theirs]).interval

    def p_value(ratio):
        return mannwhitneyu([t / ratio for t in own], theirs, True, "greater", method="exact")[1]

    assert p_value(low * 0.9999) <= 0.0500001 < p_value(low * 1.0001)


@pytest.mark.parametrize("nodes", ["ab", "abcdefg"])
def test_on_a_cluster_a_seed_keeps_to_one_node_and_the_verdicts_are_the_same(nodes):
    outcome, runner = verify(by_batch(b32=10, b64=5, b128=NEVER), nodes, target_return=None)
    assert outcome.best.config["batch"] == 64
    assert [arm.verdict for arm in outcome.verification.arms][:2] == ["worse", "as_good"]
    assert [job.round for job in runner.jobs].count(0) == 1
    assert len({(job.round, job.node) for job in runner.jobs}) == 6
    assert len({job.node for job in runner.jobs}) == min(len(nodes), 5)


def test_a_learning_run_that_is_lost_with_its_node_is_made_again():
    def dies(job):
        return job.node == "b" and job.config["batch"] == 128

    outcome, runner = verify(by_batch(b32=10, b64=5, b128=3), ["broken", "a", "b"], dies)
    assert (outcome.best.config["batch"], outcome.learning(outcome.best)) == (128, "as_good")
    assert {job.node for job in runner.jobs} == {"a", "b"}


@pytest.mark.parametrize(("steps", "is_told"), [(1400, False), (2000, True)])
def test_needing_far_more_env_steps_is_told(steps, is_told):
    class Hungry(Learner):
        def measure(self, job):
            run = super().measure(job)
            own = 1000 if job.config["envs"] == 1 else steps
            return replace(run, learning=replace(run.learning, steps=own))

    outcome, _ = verify(Hungry(lambda batch, seed: 40 if batch == 32 else 10))
    assert ("It needed 2.00x the env steps" in learning_note(outcome, outcome.best)) == is_told
    assert ("the env steps" in learning_note(outcome, outcome.best)) == is_told
