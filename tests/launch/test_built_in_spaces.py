"""The built-in trainers as a search meets them: starter files, refusals and the report."""

import os
import re
import signal
from dataclasses import replace
from pathlib import Path

import pytest
from simulation import simulate
from support import (
    CPU_MACHINE,
    GPU_MACHINE,
    QUICK,
    ROOT,
    cli,
    experiment_of,
    rows,
    start_cli,
    toy_experiment,
)

import autotune
from autotune.launch.starter_files import STARTERS, starter_file
from autotune.report.labels import frames_note
from autotune.runner.local.backend import run_preflight_check
from autotune.space.load import load_space

SHIPPED_FOR = replace(GPU_MACHINE, cores=8, ram_gib=32, gpus=GPU_MACHINE.gpus[:1])
TINY = replace(CPU_MACHINE, cores=1, ram_gib=1.5)
HUGE = replace(GPU_MACHINE, cores=96, ram_gib=1000, gpus=GPU_MACHINE.gpus * 4)

OWN_ENV = """
import os, signal, gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

class Doomed(CartPoleEnv):
    def step(self, action):
        os.kill(os.getpid(), signal.SIGSEGV)

gym.register("Mine-v0", CartPoleEnv, max_episode_steps=100)
gym.register("Doomed-v0", Doomed)
"""


def started(name, machine):
    Path("space.yaml").write_text(starter_file(name, machine))
    return experiment_of("space.yaml", machine).space


@pytest.mark.parametrize("name", STARTERS)
def test_a_starter_file_is_valid_on_any_machine_and_is_shipped(name):
    for machine in (TINY, HUGE):
        space = started(name, machine)
        assert space.grid.count > 20
        assert space.why_invalid(space.baseline) is None
        assert max(space.knobs["num_gpus"]) == len(machine.gpus)
        assert ("compile" in space.knobs) == bool(machine.gpus)
    shipped = ROOT / "search_spaces" / "built_in" / f"{name}.yaml"
    assert shipped.read_text() == starter_file(name, SHIPPED_FOR)


def test_actors_workers_and_the_buffer_follow_the_machine():
    assert [max(started("apex", m).knobs["num_actors"]) for m in (TINY, HUGE)] == [2, 95]
    assert [started("atari", m).values({})["buffer_size"] for m in (TINY, HUGE)] == [
        10**4,
        10**6,
    ]
    assert [started("ppo", m).baseline["envs_per_worker"] for m in (TINY, HUGE)] == [4, 1]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"trainer": "ppo", "space": {"update_every": [4]}}, "is not a knob of ppo"),
        ({"env": "Acrobot-v1"}, "env is a setting of the trainer. Put it under fixed"),
        ({"space": {"compile": ["yes"]}}, "must be true or false"),
        (
            {"trainer": "impala", "fixed": {"rollout_length": 20}},
            "breaks impala's rule batch_size %",
        ),
        ({"trainer": "apex", "fixed": {"env": "Pendulum-v1"}}, "apex needs Discrete actions"),
        ({"space": {"env": ["CartPole-v1", "Cartpole-v1"]}}, "Did you mean: `CartPole`"),
        (
            {"fixed": {"env": "Acrobot-v1"}, "space": {"vectorization": ["sync", "native"]}},
            "no native vector env",
        ),
        ({"fixed": {"env": "ALE/Pong-v5"}}, r'needs the atari extra.*pip install "\.\[atari\]"'),
        ({"fixed": {"compile": True}}, "needs a C\\+\\+ compiler"),
    ],
)
def test_what_a_trainer_cannot_take_is_refused_before_anything_is_written(keys, words, monkeypatch):
    Path("hidden").mkdir()
    Path("hidden/ale_py.py").write_text("raise ModuleNotFoundError(name='ale_py')")
    monkeypatch.syspath_prepend(Path("hidden").absolute())
    monkeypatch.setenv("PATH", "")
    with pytest.raises(autotune.SpaceError, match=words):
        autotune.search(**{"trainer": "dqn", "space": {"num_envs": [8]}, **keys}, out="out")
    assert not Path("out").exists()


def test_a_mode_that_the_rules_keep_from_an_env_is_not_held_against_it():
    space = {"env": ["CartPole-v1", "Acrobot-v1"], "vectorization": ["sync", "native"]}
    rules = ["env == 'CartPole-v1' or vectorization == 'sync'"]
    loaded = load_space(None, {"trainer": "ppo", "space": space, "rules": rules})
    check, notes = loaded.fit(CPU_MACHINE).preflight()
    run_preflight_check(check, loaded.code)  # raises if it refuses
    assert notes == []


def test_check_imports_no_env_module_of_the_users():
    Path("mine.py").write_text("open('imported', 'w')")
    Path("s.yaml").write_text("{trainer: ppo, fixed: {env: 'mine:Mine-v0'}, space: {epochs: [4]}}")
    assert "mine:Mine-v0 is checked when a search starts" in cli("check", "s.yaml").stdout
    assert not Path("imported").exists()


@pytest.mark.slow
def test_impala_reports_its_lag_on_an_env_beside_the_file_and_fails_with_its_actor():
    Path("mine.py").write_text(OWN_ENV)
    space, baseline = {"env": ["mine:Mine-v0", "mine:Doomed-v0"]}, {"env": "mine:Mine-v0"}
    result = autotune.search("impala", space=space, baseline=baseline, measure=QUICK, out="out")
    good, doomed = rows("out/trials.csv")
    assert float(good["policy_lag"]) >= 0
    assert (doomed["status"], doomed["policy_lag"]) == ("crashed", "")
    assert doomed["reason"].endswith("was killed by signal SIGSEGV")
    assert result.best == baseline
    assert "policy lag" in Path("out/report.html").read_text()


def searched(trainer):
    keys = {"trainer": trainer, "space": {"num_envs": [8]}, "baseline": {"num_envs": 8}}
    loaded = load_space(None, keys)
    simulate("out", loaded.fit(CPU_MACHINE), lambda task: 100, code=loaded.code)


@pytest.mark.slow
def test_a_real_run_of_a_built_in_says_how_it_went_and_saves_its_weights():
    import torch

    from autotune.trainers.ppo import train

    searched("ppo")
    done = cli("run", "out", "--steps", 3000)
    line = r"^([\d,]+) steps, [\d,]+ a second, return ([\d.]+) over"
    steps, mean_return = re.findall(line, done.stderr, re.MULTILINE)[-1]
    assert done.returncode == 0
    assert 3000 <= int(steps.replace(",", "")) < 3000 + 8 * 128
    assert 8 <= float(mean_return) <= 500
    network = train({"num_envs": 8}, autotune.Meter(steps=1))
    before = network(torch.ones(1, 4))
    network.load_state_dict(torch.load("out/runs/baseline-1/weights.pt"))
    assert not torch.equal(network(torch.ones(1, 4)), before)


@pytest.mark.slow
def test_ctrl_c_ends_a_built_in_with_actors_and_keeps_its_weights():
    searched("impala")
    with start_cli("run", "out", start_new_session=True) as process:
        try:
            assert any("episode" in line for line in process.stderr)
            os.killpg(process.pid, signal.SIGINT)
            rest = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in rest) == (130, False)
    assert rest.endswith(f"Saved {Path('out/runs/baseline-1/weights.pt').absolute()}\n")


def test_frames_are_named_on_atari_alone():
    notes = []
    for out, env in enumerate(("ALE/Pong-v5", "CartPole-v1")):
        space = toy_experiment(trainer="ppo", fixed={"env": env}, space={"epochs": [4]})
        notes.append(frames_note(simulate(str(out), space, lambda task: 250)))
    assert notes[0].endswith("of 4 frames: 250 env steps/s are 1,000 frames/s.")
    assert notes[1] == ""


def test_a_built_in_on_the_guards_bound_is_not_failed_by_a_blurred_ratio():
    def model(task):
        every = task.config["update_every"]
        return {"env_steps_per_sec": every, "updates_per_step": (0.95 if every > 4 else 1) / every}

    space = toy_experiment(trainer="apex", space={"update_every": [4, 16], "batch_size": [32, 128]})
    assert simulate("out", space, model).best.config == {"update_every": 16, "batch_size": 128}
