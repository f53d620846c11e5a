"""Overrides leave the task, the script's callbacks and the weights as they would have been."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from autotune.agent.overrides.known import FUSED_ADAM, MAKE_VEC_ENV
from autotune.launch.flags import passes_arguments_on, with_arguments
from autotune.records.invocation import Invocation
from autotune.runner.local.launcher import agent_environ


def printed(source, overrides):
    Path("t.py").write_text(source)
    environ = {**os.environ, **agent_environ(Invocation(overrides=overrides), os.environ)}
    done = subprocess.run([sys.executable, "t.py"], env=environ, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


SB3 = """
import json, os, gymnasium, numpy
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env

class Own(BaseCallback):
    hits, rows = [], 0
    def _on_step(self):
        self.rows += len(self.locals["dones"])
        if self.num_timesteps % 50 == 0:
            self.hits.append(self.num_timesteps)
        return True

env = {env}
env.unwrapped.LINK_MASS_2, env._max_episode_steps = 3.0, 9
model, own = PPO("MlpPolicy", env, n_steps=32, n_epochs=1), Own()
model.learn(256, [CheckpointCallback(60, "saved"), own])
envs = model.get_env()
starts = len(numpy.unique(envs.reset()[:, 1]))
saved = sorted(os.listdir("saved"))
print(json.dumps([starts, envs.get_attr("LINK_MASS_2"), saved, own.hits, own.rows]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "key", "mass"),
    [
        ("gymnasium.make('Acrobot-v1')", "stable_baselines3.PPO.n_envs", 3.0),
        ("make_vec_env('Acrobot-v1')", f"{MAKE_VEC_ENV}.n_envs", 1.0),
    ],
)
def test_more_envs_keep_the_scripts_env_and_the_rate_of_its_callbacks(env, key, mass):
    starts, masses, saved, hits, rows = printed(SB3.format(env=env), {key: 8})
    assert (starts, masses, rows) == (8, [mass] * 8, 256)
    assert saved == sorted(f"rl_model_{steps}_steps.zip" for steps in (60, 120, 180, 240))
    assert hits == [50, 100, 150, 200, 250]


@pytest.mark.slow
def test_an_env_is_copied_only_with_all_that_the_script_changed():
    source = """
import json, gymnasium, numpy
from gymnasium.envs.classic_control import PendulumEnv
from _autotune_agent.overrides.envs import can_be_copied, copies

class Rebuilt(PendulumEnv, gymnasium.utils.EzPickle):
    def __init__(self):
        PendulumEnv.__init__(self), gymnasium.utils.EzPickle.__init__(self)
        self.goal, self._cost = numpy.zeros(2), 0.1
gymnasium.register("Rebuilt-v0", Rebuilt)
changed, patched = gymnasium.make("Rebuilt-v0"), gymnasium.make("CartPole-v1")
changed.unwrapped.goal, changed.unwrapped._cost = numpy.ones(2), 0.0
own_step = patched.unwrapped.step
patched.unwrapped.step = lambda action: own_step(1)
wrapped = gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))
last = copies(changed, 2).envs[-1].unwrapped
print(json.dumps([[*map(can_be_copied, (changed, patched, wrapped))], last.goal.sum(), last._cost]))
"""
    assert printed(source, {FUSED_ADAM: False}) == [[True, False, False], 2.0, 0.0]


@pytest.mark.slow
def test_fused_adam_gives_the_same_weights_whatever_the_layout_of_a_gradient():
    source = """
import json, torch
def trained(**choice):
    torch.manual_seed(0)
    weight, x = torch.nn.Parameter(torch.randn(3, 5, 7)), torch.randn(16, 5)
    adam = torch.optim.Adam(iter([weight]), 0.1, **choice)
    for _ in range(5):
        loss = torch.einsum("bi,eio->ebo", x, weight).square().mean()
        weight.grad = torch.autograd.grad(loss, weight)[0].mT.contiguous().mT
        adam.step()
    return weight.detach(), adam.defaults["fused"]
(plain, was), (fused, now) = trained(foreach=False), trained()
is_complex_fused = torch.optim.Adam([torch.ones(2, dtype=torch.cfloat)]).defaults["fused"]
print(json.dumps([torch.allclose(plain, fused, atol=1e-5), was, now, is_complex_fused]))
"""
    assert printed(source, {FUSED_ADAM: True}) == [True, None, True, None]


def test_envs_stay_in_the_process_of_a_script_that_reaches_into_them():
    source = """
import json, gymnasium
envs = gymnasium.vector.SyncVectorEnv([lambda: gymnasium.make("CartPole-v1")] * 2)
print(json.dumps(envs.envs[1].spec.id))
"""
    overrides = {"gymnasium.vector.SyncVectorEnv.class": "AsyncVectorEnv"}
    assert printed(source, overrides) == "CartPole-v1"


def test_further_arguments_do_not_discard_the_tuned_hyperparameters():
    argv = ["python", "train.py", "--hyperparams", "n_envs:8", "n_steps:32"]
    given = ["-params", "gamma:0.9", "n_steps:64", "--seed", "2"]
    assert with_arguments(argv, given, ["--hyperparams n_envs:"])[2:] == [
        *("--hyperparams", "n_envs:8", "n_steps:64", "gamma:0.9", "--seed", "2")
    ]


def test_a_shell_script_that_would_drop_further_arguments_is_known():
    Path("closed.sh").write_text("python train.py")
    Path("open.sh").write_text('python train.py "$@"')
    commands = ["bash closed.sh", "./open.sh", "sh -c python", "python -c pass"]
    assert [passes_arguments_on(own.split(), Path()) for own in commands] == [0, 1, 0, 1]
