"""Verify's finalists with a scaled learning rate, on a simulated trainer."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console
from ruamel.yaml import YAML
from simulated_learning import FOLDER, NEVER, Learner
from simulation import Recorder, SimulatedCluster, Simulator, simulate
from support import CPU_MACHINE, experiment_of, rows, summary, toy_experiment

import autotune
from autotune.operations import rebuild_outputs
from autotune.records.measurements import RATE, TrainerCode
from autotune.report.outcome import assess
from autotune.report.terminal import result_view
from autotune.store.run import read_run
from autotune.tuning.verify.planner import plan_verification

VERIFY = {"target_return": -200, "seeds": 3}
TWO = {"space": {"batch": [32, 128]}, "baseline": {"batch": 32}, "verify": VERIFY}


class ByConfig(Learner):
    """``seconds(config)`` gives the time to the target."""

    def __init__(self, seconds, **options):
        super().__init__(None, **options)
        self.seconds, self.listener = seconds, Recorder()

    def measure(self, task):
        self.model = lambda *_: self.seconds(task.config)
        run = super().measure(replace(task, config={"batch": 0} | task.config))
        return replace(run, config=task.config)


def speed(task):
    batch = task.config.get("batch") or task.config["batch_size"]
    return {RATE: 10 * batch, "updates_per_step": 8 / batch}


def needs_twice_the_rate(config):
    return (
        20 if config["batch"] == 32 else {0.002: 10, 0.004: "crashes"}.get(config.get("lr"), NEVER)
    )


def verify(experiment, backend, model=speed, nodes=None):
    simulate(FOLDER, experiment, Simulator(model))
    backend = backend if isinstance(backend, Learner) else ByConfig(backend)
    where = SimulatedCluster(backend, nodes) if nodes else backend
    simulate(FOLDER, experiment, where, listener=backend.listener, workflow=plan_verification)
    return assess(read_run(FOLDER)), backend


def verdicts(outcome):
    return {arm.trial.label: arm.verdict for arm in outcome.verification.arms}


def copies(outcome):
    return [arm.trial.config for arm in outcome.verification.arms if arm.trial.rate_factor]


def test_a_scaled_config_is_recommended_in_every_output_with_no_speed_of_its_own():
    command = ["true", "--batch={batch}", "--lr={lr}", "{seed}"]
    experiment = experiment_of(None, CPU_MACHINE, command=command, fixed={"lr": 0.001}, **TWO)
    _, backend = verify(experiment, needs_twice_the_rate)
    run = read_run(FOLDER)
    outcome = rebuild_outputs(run)
    assert verdicts(outcome) == {"1": "worse", "1 (2x lr)": "as_good", "1 (4x lr)": "worse"}
    assert "at most 60 min" in backend.listener.notices[0]  # 4 configs on 3 seeds, of 300 s each
    assert "learning of trial 1 against" in backend.listener.notices[0]
    assert "with 2 and 4 times the baseline's learning rate" in backend.listener.notices[1]

    config, facts, result = {"batch": 128, "lr": 0.002}, summary(FOLDER), autotune.load(FOLDER)
    pick = facts["picks"][facts["best_pick"]]
    assert (pick["config"], pick["trial"], pick["learning_rate_factor"]) == (config, 1, 2)
    assert (pick["metrics"], pick["speedup"], pick["learning"]) == ({}, None, "as_good")
    assert "--batch=128 --lr=0.002" in pick["command"]
    assert facts["picks"]["fastest"]["learning"] == "worse"
    assert [arm["learning_rate_factor"] for arm in facts["verify"]["finalists"]] == [None, 2, 4]
    assert YAML(typ="safe").load(FOLDER / "recommended.yaml")["config"] == config
    assert (result.best, result.speedup, len(result.trials)) == (config, None, 2)
    assert outcome.named_configs()["fastest_to_target"] == config
    table = rows(FOLDER / "verify.csv")
    assert {(r["trial"], r["params_lr"], r["learning_rate_factor"]) for r in table} == {
        *(("0", "0.001", ""), ("1", "0.001", "")),
        *(("1", "0.002", "2.0"), ("1", "0.004", "4.0")),
    }

    console = Console(width=300, record=True)
    console.print(result_view(run, outcome))
    shown = console.export_text()
    assert "lr: 0.001 -> 0.002" in shown
    for text in (shown, (FOLDER / "report.html").read_text(), result._repr_html_()):
        assert "2.00x sooner" in text
        assert "1 (2x lr)" in text
        assert "Its speed was not measured separately" in text


@pytest.mark.parametrize(
    ("updates", "samples", "factors"),
    [
        (0.0635, 8.1, [2, 4]),  # measured ratios are a little off
        (0.125, 8, [1.4, 2]),
        (0.25, 16, [1.4, 2]),  # a larger batch, and as many updates
        (0.0625, 2, [2, 4]),  # the same batch, and fewer updates
        (0.0625, None, [2, 4]),
        (0.25, 8, []),  # the knob named batch changes nothing
        (0.125, 2, []),
        (None, None, []),
    ],
)
def test_the_factors_follow_the_measured_updates(updates, samples, factors):
    def model(task):
        own = {"updates_per_step": updates, "samples_per_step": samples}
        return speed(task) | (own if task.config["batch"] == 128 else {})

    experiment = toy_experiment(fixed={"lr": 1.0}, guard=False, **TWO)
    assert [c["lr"] for c in copies(verify(experiment, lambda _: 10, model)[0])] == factors


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"fixed": {"gamma": 0.9, "anneal_lr": True, "lr": "linear"}}, []),
        ({"fixed": {"lr": 0.1}, "trainer": None, "command": ["true", "{batch}"]}, []),
        ({"fixed": {"base_lr": 0.1}, "derived": {"lr": "base_lr * batch / 32"}}, []),
        ({"fixed": {"lr": 0.1}, "rules": ["lr < 0.3"]}, [{"lr": 0.2}]),
        (
            {"fixed": {"q_lr": 0.1, "policy_lr": 0.3}},
            [{"q_lr": 0.2, "policy_lr": 0.6}, {"q_lr": 0.4, "policy_lr": 1.2}],
        ),
        (
            {"fixed": {"lr": 0.1}, "derived": {"critic_lr": "2 * lr"}},
            [{"lr": 0.2, "critic_lr": 0.4}, {"lr": 0.4, "critic_lr": 0.8}],
        ),
    ],
)
def test_which_rates_are_scaled(keys, expected):
    outcome, _ = verify(toy_experiment(**TWO, **keys), lambda _: 10)
    assert copies(outcome) == [{"batch": 128, **rates} for rates in expected]


@pytest.mark.parametrize(
    ("keys", "is_told"),
    [
        ({}, True),
        ({"fixed": {"lr": 0.1}}, False),
        ({"derived": {"lr": "batch / 320"}}, False),
        ({"space": {"batch": [32, 36]}}, False),
    ],
)
def test_a_larger_batch_with_no_known_rate_is_told_how_to_pass_one(keys, is_told):
    _, backend = verify(toy_experiment(**TWO | keys), lambda _: 10)
    assert backend.tasks
    assert any("a fixed value named lr" in notice for notice in backend.listener.notices) == is_told


def test_a_knob_is_scaled_from_the_baselines_value_and_no_config_is_run_twice():
    space = {"space": {"batch": [32, 128], "lr": [0.0001, 0.001, 0.002]}, "verify": VERIFY}
    experiment = toy_experiment(**space, baseline={"batch": 32, "lr": 0.001})

    def model(task):
        return speed(task) | {RATE: task.config["batch"] * (2 if task.config["lr"] < 0.001 else 1)}

    outcome, backend = verify(experiment, needs_twice_the_rate, model)
    tried = [t.config["lr"] for t in backend.tasks if t.config["batch"] == 128 and t.round == 1]
    assert sorted(tried) == [0.0001, 0.001, 0.002, 0.004]
    assert outcome.best.config == {"batch": 128, "lr": 0.002}
    assert outcome.best is outcome.trials[outcome.best.number]  # the search has measured it


@pytest.mark.parametrize(("fixed", "rate"), [({}, 0.002), ({"learning_rate": 0.0005}, 0.001)])
def test_a_built_ins_rate_is_scaled_even_onto_its_default(fixed, rate):
    keys = {"space": {"batch_size": [128, 512]}, "fixed": fixed, "verify": VERIFY}
    outcome, _ = verify(
        toy_experiment(trainer="ppo", **keys), lambda c: 5 if c.get("learning_rate") == rate else 10
    )
    assert len(verdicts(outcome)) == 3
    assert autotune.load(FOLDER).best == {"batch_size": 512, "learning_rate": rate}


def test_a_scaled_copy_that_is_worse_does_not_count_against_its_trial():
    experiment = toy_experiment(fixed={"lr": 0.001}, **TWO)
    outcome, _ = verify(experiment, lambda config: NEVER if "lr" in config else 10)
    assert (outcome.best_pick, outcome.verdict(outcome.best)) == ("fastest", "as_good")


def test_it_resumes_on_several_nodes():
    experiment = toy_experiment(fixed={"lr": 0.001}, **TWO)
    first = ByConfig(needs_twice_the_rate, stop_after=3)
    with pytest.raises(KeyboardInterrupt):
        verify(experiment, first)
    assert assess(read_run(FOLDER)).best_pick != "fastest_to_target"
    outcome, second = verify(experiment, needs_twice_the_rate, nodes=["a", "b"])
    made = [(str(task.config), task.round) for task in first.tasks + second.tasks]
    assert len(made) == len(set(made))
    assert {task.node for task in second.tasks} == {"a", "b"}
    assert outcome.best.config == {"batch": 128, "lr": 0.002}
    assert not verify(experiment, needs_twice_the_rate)[1].tasks


def test_a_format_1_verification_stands_until_verify_runs_again():
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/verified", FOLDER)
    run = read_run(FOLDER)
    before = assess(run)
    assert verdicts(before) == {"9": "as_good", "12": "worse"}
    assert before.verification.is_done
    assert "fastest_to_target" in before.picks

    backend = ByConfig(lambda config: 1 if "learning_rate" in config else 2)
    code = TrainerCode(run.header.trainer, str(run.workdir))
    after = simulate(FOLDER, run.experiment, backend, None, workflow=plan_verification, code=code)
    assert after.best.rate_factor
