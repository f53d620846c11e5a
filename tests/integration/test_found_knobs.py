"""Finding the knobs of real libraries' scripts, as they stand."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from elsewhere import interpreter
from support import cli, summary

import autotune

PPO = "n_steps=256, n_epochs=2"


def found(*command, before=(), starts_cold=False):
    words = [*before, sys.executable, "-m", "autotune", "init", "--", *command]
    plan = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    if not starts_cold:  # with a start-up for each check, a slow machine has no time for them all
        assert "not checked" not in plan
    keys = yaml.safe_load(Path("space.yaml").read_text())
    for name in ("num_threads", "speedups", "vec_env"):
        keys["baseline"].pop(name, None)  # these depend on the machine, or on what was timed
    return keys


def trainers_python():
    return interpreter("TRAINERS_PYTHON", "RL Zoo and Tianshou")


def test_ten_lines_of_sb3_are_tuned_and_the_edit_does_the_same():
    source = f"""import gymnasium
from stable_baselines3 import PPO

model = PPO("MlpPolicy", gymnasium.make("CartPole-v1"), {PPO})
speedups = vars(__import__("torch")).get("_autotune_speedups", ())
print(model.n_envs, model.n_steps, model.batch_size, *sorted(speedups))
model.learn(0 if "AUTOTUNE_TRIAL" not in __import__("os").environ else 10**7)
"""
    Path("t.py").write_text(source)
    given = {"measure": {"warmup": 0.1, "duration": 0.3}, "budget": {"trials": 5}}
    assert cli("init", "--", sys.executable, "t.py").returncode == 0
    best = autotune.search("space.yaml", out="results/t", verify=False, **given).best
    facts = summary("results/t")
    assert facts["best_pick"] != "baseline"
    speedups = sorted(best["speedups"].split(","))
    assert "no_argument_checks" in speedups  # with so few updates, it saves the most by far
    expected = f"{best['n_envs']} {best['n_steps']} {best['batch_size']} {' '.join(speedups)}\n"
    assert cli("run", "results/t").stdout == expected
    lines = ["from stable_baselines3.common.env_util import make_vec_env", *source.splitlines()]
    for edit in reversed(facts["picks"][facts["best_pick"]]["edits"]):
        is_added = edit["advice"].startswith("after")
        lines[edit["line"] + is_added : edit["line"] + 1] = edit["code"].splitlines()
    Path("t.py").write_text("\n".join(lines))
    assert subprocess.check_output([sys.executable, "t.py"], text=True) == expected


def test_the_training_env_is_told_from_the_evaluations_and_may_move_into_the_process():
    Path("t.py").write_text(f"""
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

if __name__ == "__main__":
    for_evaluation = make_vec_env("CartPole-v1", 3)
    forked = dict(start_method="fork")
    envs = make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs=forked)
    PPO("MlpPolicy", envs, {PPO}).learn(10**7)
""")
    keys = found(sys.executable, "t.py")
    assert keys["baseline"]["n_envs"] == 2
    assert "stable_baselines3.common.env_util.make_vec_env.n_envs@2" in keys["overrides"]
    assert set(keys["space"]["vec_env"]) == {"SubprocVecEnv", "DummyVecEnv"}


@pytest.mark.parametrize(
    ("algorithm", "own"),
    [
        ("ppo", {"n_envs": 8, "n_steps": 32, "n_epochs": 20, "learning_rate": 0.001}),
        ("dqn", {"n_envs": 1, "train_freq": 256, "gradient_steps": 128, "learning_rate": 0.0023}),
    ],
)
def test_rl_zoos_hyperparameters(algorithm, own):
    words = ["--algo", algorithm, "--env", "CartPole-v1", "--hyperparams", "batch_size:128"]
    keys = found(trainers_python(), "-m", "rl_zoo3.train", *words)
    assert keys["baseline"] == own | {"batch_size": 128}
    assert all(f"--hyperparams {name}:" in keys["flags"] for name in own)


def test_rllibs_config(with_rllib):
    Path("t.py").write_text("""
import ray
from ray.rllib.algorithms.ppo import PPOConfig

ray.init(address="local", num_cpus=3, include_dashboard=False)
config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
algorithm = config.training(train_batch_size_per_learner=1024, num_epochs=2).build_algo()
while True:
    algorithm.train()
""")
    assert found("python", "t.py", before=with_rllib, starts_cold=True)["baseline"] == {
        "num_envs_per_env_runner": 1,
        "num_env_runners": 0,
        "train_batch_size_per_learner": 1024,
        "minibatch_size": 128,
        "num_epochs": 2,
        "lr": 5e-5,
    }


@pytest.mark.parametrize(
    ("envs", "has_knob"),
    [("gymnasium.make('CartPole-v1')", True), ("make_vec_env('CartPole-v1', count)", False)],
)
def test_the_envs_are_a_knob_only_where_checkpoints_keep_their_rate(envs, has_knob):
    Path("t.py").write_text(f"""
import argparse, gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env

parser = argparse.ArgumentParser()
parser.add_argument("--n-envs" if {not has_knob} else "--other", dest="n_envs", type=int, default=1)
count = parser.parse_args().n_envs
PPO("MlpPolicy", {envs}, {PPO}).learn(10**7, CheckpointCallback(5000, "saved"))
""")
    assert ("n_envs" in found(sys.executable, "t.py")["baseline"]) == has_knob


def test_sample_factorys_own_example():
    python = interpreter("SAMPLE_FACTORY_PYTHON", "Sample Factory")
    typed = {"num_workers": 2, "num_envs_per_worker": 20, "batch_size": 512}
    others = {"env": "CartPole-v1", "device": "cpu", "use_rnn": False, "recurrence": 1}
    words = [f"--{name}={value}" for name, value in (typed | others).items()]
    keys = found(python, "-m", "sf_examples.train_gym_env", *words, starts_cold=True)
    assert keys["baseline"].items() >= (typed | {"learning_rate": 1e-4}).items()
    assert not keys["space"].keys() & {"recurrence", "num_policies", "gamma"}
