"""The built-ins' envs: the same play under every vectorisation, and what is refused."""

import multiprocessing
import os
import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import psutil
import pytest
from training import PONG, STACK, Corridor, envs_of, noise

from autotune.trainers import children
from autotune.trainers.knobs import DQN, PPO
from autotune.trainers.task import task_for

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def play(envs, steps):
    rng, history = np.random.default_rng(0), []
    with closing(envs):
        for _ in range(steps):
            step = envs.step(rng.integers(2, size=envs.count))
            history.append([array.tobytes() for array in (envs.obs, np.float64(step.reward))])
            history.append([step.terminated.tolist(), step.ended.tolist()])
    return history


@pytest.mark.parametrize(
    ("vectorization", "per_worker", "workers"), [("sync", 1, 0), ("async", 1, 5), ("async", 2, 3)]
)
def test_envs_play_as_gymnasiums_own_in_any_number_of_workers(vectorization, per_worker, workers):
    reference = envs_of("CartPole-v1", 5)
    reference._envs = gym.make_vec("CartPole-v1", 5, "sync")
    reference._envs.reset(seed=0)
    envs = envs_of("CartPole-v1", 5, vectorization, per_worker)
    assert len(multiprocessing.active_children()) == workers
    assert play(envs, 100) == play(reference, 100)
    assert not multiprocessing.active_children()


def test_workers_also_start_without_a_fork(monkeypatch):
    monkeypatch.setattr(children, "_CONTEXT", multiprocessing.get_context("spawn"))
    assert play(envs_of("CartPole-v1", 2, "async", 2), 30) == play(envs_of("CartPole-v1", 2), 30)


def test_native_is_the_envs_own_vector_env():
    assert type(envs_of("CartPole-v1", 2, "native")._envs).__name__ == "CartPoleVectorEnv"


@pytest.mark.parametrize("vectorization", ["sync", "async"])
def test_reset_rows_are_no_transitions_and_a_time_limit_is_no_termination(vectorization):
    seen, returns = [], []
    with closing(envs_of("Corridor-v0", 2, vectorization)) as envs:
        for _ in range(4):
            obs, step = envs.obs.copy(), envs.step(np.array([0, 1]))
            rows = np.column_stack([obs, envs.obs, step.terminated, step.ended])
            seen.append(rows[step.real].tolist())
            assert step.transitions == len(seen[-1])
            returns += step.returns
    assert seen == [[[0, 1, 0, 0], [0, 1, 1, 1]], [[1, 2, 0, 0]], [[2, 3, 0, 1], [0, 1, 1, 1]], []]
    assert returns == [1, 3, 1]


@pytest.mark.parametrize(
    ("env", "shape"),
    [
        ("FrozenLake-v1", (16,)),
        ("Blackjack-v1", (45,)),
        (noise(7, 7, 3), (147,)),
        (noise(2, 36, 36, dtype=np.float32), (2592,)),
        (noise(36, 40, 3), (36, 40, 3)),
    ],
)
def test_what_is_no_image_becomes_a_vector_of_floats(env, shape):
    obs = envs_of(env, 2).obs
    assert (obs.shape, obs.dtype) == ((2, *shape), np.float32 if len(shape) == 1 else np.uint8)


def corridor(name, native=None, **spaces):
    gym.register(name, type("Odd", (Corridor,), spaces), vector_entry_point=native)
    return name


def carts(num_envs):
    return gym.make_vec("CartPole-v1", num_envs)


def same_step(num_envs):
    return gym.vector.SyncVectorEnv([Corridor] * num_envs, autoreset_mode="SameStep")


@pytest.mark.parametrize(
    ("env", "vectorization", "words"),
    [
        ("Pendulum-v1", "sync", "dqn needs Discrete actions.* ppo and impala take those"),
        (corridor("Bits-v0", action_space=gym.spaces.MultiBinary(2)), "sync", "Discrete or Box"),
        (
            corridor("List-v0", observation_space=gym.spaces.Sequence(gym.spaces.Discrete(2))),
            "sync",
            "of a fixed size",
        ),
        ("Acrobot-v1", "native", "no native vector env. Set vectorization"),
        (corridor("Other-v0", carts), "native", r"another workload.* \(4,\).* \(1,\)"),
        (corridor("Same-v0", same_step), "native", "does not reset on the step after"),
    ],
)
def test_an_env_that_cannot_be_trained_on_is_refused_in_words(env, vectorization, words):
    with pytest.raises(ValueError, match=words):
        task_for(DQN, env, vectorization)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda *_: 1 / 0, r"env worker \d failed: ZeroDivisionError"),
        (lambda *_: os._exit(3), r"env worker \d exited with status 3"),
    ],
)
def test_a_worker_that_ends_is_an_error_with_its_cause(step, words, monkeypatch):
    monkeypatch.setattr(Corridor, "step", step)
    with pytest.raises(RuntimeError, match=words):
        play(envs_of("Corridor-v0", 2, "async"), 1)
    assert not multiprocessing.active_children()


def test_pong_is_the_same_game_under_every_vectorization():
    sync, native, async_ = (
        play(envs_of(PONG, 2, mode), 30) for mode in ("sync", "native", "async")
    )
    assert sync == native == async_
    assert len(sync[0][0]) == 2 * 4 * 84 * 84


def test_an_older_atari_id_gives_stacks_too():
    assert task_for(PPO, "PongNoFrameskip-v4", "sync").obs_shape == STACK


def test_atari_rewards_are_clipped_and_its_returns_are_not():
    envs, rng = envs_of("ALE/SpaceInvaders-v5", 1, seed=2**32 - 1), np.random.default_rng(0)
    rewards, returns = [], []
    while not returns:
        step = envs.step(rng.integers(6, size=1))
        rewards, returns = rewards + step.reward.tolist(), step.returns
    assert set(rewards) == {0, 1}
    assert returns[0] >= 5 * sum(rewards)  # an invader is worth at least 5 points
    assert [envs.step(np.zeros(1, np.int64)).transitions for _ in range(2)] == [0, 1]


def test_the_emulator_takes_no_more_threads_than_it_is_given():
    before = {thread.id for thread in psutil.Process().threads()}
    with closing(envs_of(PONG, 3)):
        assert len({thread.id for thread in psutil.Process().threads()} - before) == 1


def test_atari_without_the_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[atari\]"'):
        task_for(DQN, PONG, "sync")
