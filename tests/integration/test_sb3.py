"""The probe, the output format and the callback, against Stable-Baselines3's own counts."""

import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import probed
import pytest
from backend_contract import measuring

from autotune.launch.output_formats import FORMATS
from autotune.records.measurements import StopRule
from autotune.runner.local.backend import LocalBackend
from autotune.runner.measuring.output_reader import OutputReader
from autotune.runner.tasks import LearningTask

PREAMBLE = """
    import functools
    import torch._dynamo  # the first optimiser imports it, which takes seconds
    from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

    def envs(name, kind=DummyVecEnv, **keywords):
        return make_vec_env(name, 2, seed=0, vec_env_cls=kind, vec_env_kwargs=keywords)

    def evaluation(name):
        return EvalCallback(make_vec_env(name), n_eval_episodes=1, eval_freq=70)

    def tell_counts(model):
        if isinstance(model, PPO):  # its _n_updates counts epochs
            rollout = model.n_steps * model.n_envs
            updates = model._n_updates * -(-rollout // model.batch_size)
            samples = model._n_updates * rollout
        else:
            updates = model._n_updates
            samples = updates * (getattr(model, "batch_size", 0) or model.n_steps * model.n_envs)
        returns = [episode["r"] for episode in model.ep_info_buffer]
        tell([[model.num_timesteps, updates, samples], len(returns), sum(returns)])
"""
MODELS = {
    "DQN": ("CartPole-v1", "learning_starts=100, batch_size=24"),
    "PPO": ("CartPole-v1", "n_steps=50, batch_size=32, n_epochs=3"),  # with a short last minibatch
    "A2C": ("CartPole-v1", "n_steps=5"),
    "SAC": ("Pendulum-v1", "learning_starts=300, batch_size=24"),
    "TD3": ("Pendulum-v1", "learning_starts=300, batch_size=24"),
}


@pytest.fixture(scope="module")
def run():
    with probed.forking(PREAMBLE) as run_in_fork:
        yield run_in_fork


def training(algorithm, envs="envs(name)", callback="None", verbose=0):
    name, settings = MODELS[algorithm]
    return f"""
        name = {name!r}
        model = {algorithm}("MlpPolicy", {envs}, seed=0, verbose={verbose}, {settings})
        tell_counts(model.learn(400, callback={callback}))
        model.env.close()
    """


def assert_counts_agree(totals):
    work, episodes, return_sum = totals.told
    assert min(*work, episodes) > 0
    assert (list(totals.work), totals.episodes) == (work, episodes)
    assert totals.return_sum == pytest.approx(return_sum)


@pytest.mark.parametrize("algorithm", MODELS)
def test_the_probe_counts_as_the_library_does(run, algorithm):
    assert_counts_agree(run(training(algorithm)))


@pytest.mark.parametrize("algorithm", ["DQN", "PPO", "SAC"])
def test_subprocess_envs_count_once(run, algorithm):
    assert_counts_agree(run(training(algorithm, "envs(name, SubprocVecEnv, start_method='fork')")))


def test_subprocess_envs_count_once_under_the_default_start_method(run):
    assert_counts_agree(run(training("PPO", "envs(name, SubprocVecEnv)")))


@pytest.mark.parametrize("algorithm", ["DQN", "PPO", "SAC"])
def test_evaluation_does_not_count(run, algorithm):
    totals = run(training(algorithm, callback="evaluation(name)"))
    assert "Eval num_timesteps" in totals.output
    assert_counts_agree(totals)
    assert totals.evaluation_steps > 0


def test_returns_are_from_before_normalisation(run):
    assert_counts_agree(run(training("PPO", "VecNormalize(envs(name))")))


@pytest.mark.parametrize("algorithm", MODELS)
def test_the_callback_counts_as_the_library_does(run, algorithm):
    imports = "from autotune import Meter; from autotune.sb3 import MeterCallback"
    totals = run(imports, training(algorithm, callback="MeterCallback(Meter())"))
    assert all(reading.by_meter for reading in totals.readings)
    assert_counts_agree(totals)


def test_the_callback_reports_an_eval_callback_as_evaluation(run):
    totals = run(
        "from autotune import Meter; from autotune.sb3 import MeterCallback",
        "evaluator = evaluation('CartPole-v1')",
        training("PPO", callback="[evaluator, MeterCallback(Meter())]"),
        "print('evaluated', evaluator.eval_env.envs[0].get_total_steps(), 'steps')",
    )
    assert_counts_agree(totals)
    assert f"evaluated {totals.evaluation_steps} steps" in totals.output
    assert totals.phase_sec["evaluation"] > 0


@pytest.mark.parametrize("meter", ["", "MeterCallback(Meter())"], ids=["probe", "callback"])
@pytest.mark.parametrize("envs", [1, 3])
def test_the_means_of_evaluations_are_the_eval_callbacks_own(run, meter, envs):
    totals = run(
        f"""
        from autotune import Meter; from autotune.sb3 import MeterCallback
        eval_env = make_vec_env("CartPole-v1", {envs})
        evaluator = EvalCallback(eval_env, n_eval_episodes=6, eval_freq=60, deterministic=False)
        evaluator.log_path = {str(Path("evaluations").absolute())!r}
        """,
        training("PPO", callback=f"[evaluator, {meter}]"),
    )
    means = {reading.evaluation[0]: reading.evaluation[2] for reading in totals.readings}
    own = np.load("evaluations.npz")["results"].mean(axis=1)
    assert [means[number] for number in (1, 2, 3)] == pytest.approx(list(own))


EVALUATED = """
    import sys
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.env_util import make_vec_env

    epochs, seed = map(int, sys.argv[1:])
    model = PPO("MlpPolicy", "CartPole-v1", n_steps=128, n_epochs=epochs, seed=seed, device="cpu")
    evaluator = EvalCallback(make_vec_env("CartPole-v1", seed=seed), eval_freq=512)
    model.learn(100_000, callback=evaluator)
"""


def test_a_learning_run_ends_at_the_first_evaluation_that_meets_the_target():
    command = [sys.executable, probed.script(EVALUATED), "{epochs}", "{seed}"]
    space = {"space": {"epochs": [10]}, "baseline": {"epochs": 10}}
    goal = StopRule(target_return=150, limit_sec=120, episodes=20, returns="evaluation")
    keys = {"command": command, "environ": {"OMP_NUM_THREADS": "1"}, **space}
    with measuring(LocalBackend(), **keys) as measure:
        run = measure({}, kind=partial(LearningTask, rule=goal))
    log = Path("out", run.log).read_text()
    printed = re.findall(r"Eval num_timesteps=(\d+), episode_reward=(\S+)", log)
    steps, mean = next(found for found in printed if float(found[1]) >= 150)
    assert (run.learning.ending, run.learning.steps) == ("reached", int(steps))
    assert run.learning.curve[-1][2] == pytest.approx(float(mean))


def test_the_callback_ends_a_real_run_at_the_meters_limit():
    from stable_baselines3 import DQN

    from autotune import Meter
    from autotune.sb3 import MeterCallback

    model = DQN("MlpPolicy", "CartPole-v1").learn(10_000, callback=MeterCallback(Meter(steps=150)))
    assert model.num_timesteps == 150


def test_the_output_format_follows_real_tables_and_passes_over_evaluation(run):
    output = run(training("PPO", callback="evaluation(name)", verbose=1)).output
    assert "eval/" in output
    reader = OutputReader(FORMATS["sb3"], scale=1)
    lines = enumerate(output.encode().splitlines(keepends=True))
    readings = [reading for second, line in lines if (reading := reader.feed(line, second))]
    # Four rollouts of 100 steps, of which the first only shows where the counter stands.
    assert [reading.steps for reading in readings] == [100, 200, 300]
    assert readings[-1].episodes == output.count("ep_rew_mean") == 4
