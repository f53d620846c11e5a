"""The built-in DQN: it learns, and every knob does real work."""

import threading
from collections import deque
from statistics import fmean

import gymnasium as gym
import numpy as np
import pytest
import torch

from autotune import Meter
from autotune.trainers import dqn
from autotune.trainers.envs import Envs, Transitions
from autotune.trainers.knobs import DQN
from autotune.trainers.ranks import devices_for, run_ranks
from autotune.trainers.replay import ReplayBuffer

SMALL = {"num_gpus": 0, "num_threads": 1, "hidden_size": 16, "learning_starts": 100}
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Counting(Meter):
    def __init__(self, steps, seed=0, speed_trial=False, target=None):
        super().__init__(steps, seed)
        self.speed_trial, self.target = speed_trial, target
        self.steps, self.batches, self.returns = [], [], deque(maxlen=20)

    @property
    def running(self):
        return super().running and not self.reached_target

    @property
    def reached_target(self):
        return self.target and len(self.returns) == 20 and fmean(self.returns) >= self.target

    def step(self, steps=1):
        super().step(steps)
        self.steps.append(steps)

    def update(self, samples):
        self.batches.append(samples)

    def episode(self, episode_return):
        self.returns.append(episode_return)


@pytest.mark.parametrize(
    "config",
    [{}, {"num_envs": 64, "batch_size": 128, "update_every": 16, "vectorization": "native"}],
)
def test_it_learns_cartpole(config):
    meter = Counting(150_000, seed=1, target=150)  # random play averages 22
    dqn.train({"num_gpus": 0, "num_threads": 1, **config}, meter)
    assert meter.reached_target


@pytest.mark.parametrize(
    ("envs", "every", "vectorization"),
    [(1, 4, "sync"), (3, 7, "async"), (64, 5, "native"), (5, 64, "sync")],
)
def test_updates_are_exact_for_any_env_count(envs, every, vectorization, monkeypatch):
    shapes, update = [], dqn.Learner.update
    monkeypatch.setattr(
        dqn.Learner, "update", lambda self, b: shapes.append(b.obs.shape) or update(self, b)
    )
    meter = Counting(1000)
    knobs = {"num_envs": envs, "update_every": every, "vectorization": vectorization}
    dqn.train({**SMALL, **knobs, "batch_size": 24}, meter)
    updates = (sum(meter.steps) - 100) // every
    assert (meter.batches, shapes) == ([24] * updates, [(24, 4)] * updates)
    assert max(meter.steps) == envs


def test_vectorization_chooses_the_kind_of_env():
    kinds = {"sync": "SyncVectorEnv", "async": "AsyncVectorEnv", "native": "CartPoleVectorEnv"}
    for mode, kind in kinds.items():
        envs = Envs("CartPole-v1", 2, mode, seed=0)
        assert type(envs._envs).__name__ == kind
        envs.close()


@pytest.mark.parametrize("threads", [0, 2])
def test_replay_threads_do_the_sampling_and_end_with_the_run(threads, monkeypatch):
    samplers, sample = set(), ReplayBuffer.sample

    def watched(*arguments):
        samplers.add(threading.current_thread())
        threading.Event().wait(0.001)
        return sample(*arguments)

    monkeypatch.setattr(ReplayBuffer, "sample", watched)
    dqn.train({**SMALL, "replay_threads": threads}, Counting(400))
    if threads:
        assert len(samplers) == threads
        assert not any(thread.is_alive() for thread in samplers)
    else:
        assert samplers == {threading.current_thread()}


def test_a_speed_trial_runs_at_the_final_epsilon_on_a_filled_buffer(monkeypatch):
    epsilons, sizes, act, sample = set(), set(), dqn.act, ReplayBuffer.sample
    monkeypatch.setattr(dqn, "act", lambda *a: epsilons.add(round(a[2], 9)) or act(*a))
    monkeypatch.setattr(ReplayBuffer, "sample", lambda *a: sizes.add(len(a[0])) or sample(*a))
    meter = Counting(40, speed_trial=True)
    dqn.train({**SMALL, "buffer_size": 5000, "epsilon_final": 0.2}, meter)
    assert (epsilons, sizes, len(meter.batches)) == ({0.2}, {5000}, 10)


def test_the_network_follows_its_settings_and_the_env():
    q = dqn.train({**SMALL, "env": "Acrobot-v1", "hidden_layers": 3}, Counting(120))
    shapes = [tuple(layer.weight.shape) for layer in q if isinstance(layer, torch.nn.Linear)]
    assert shapes == [(16, 6), (16, 16), (16, 16), (3, 16)]


class Corridor(gym.Env):
    """Counts its steps. Action 6 ends an episode, and a time limit cuts one at 3."""

    observation_space = gym.spaces.Box(0, 9, (1,))
    action_space = gym.spaces.Discrete(2, start=5)

    def reset(self, seed=None, options=None):
        self.place = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place += 1
        return np.float32([self.place]), 1.0, bool(action == 6), False, {}


gym.register("Corridor-v0", Corridor, max_episode_steps=3)


def test_reset_rows_are_no_transitions_and_a_time_limit_is_no_termination():
    envs, seen, returns = Envs("Corridor-v0", 2, "sync", seed=0), [], []
    for _ in range(4):
        new, ended = envs.step(np.array([0, 1]))
        seen.append(np.column_stack([new.obs, new.next_obs, new.terminated]).tolist())
        returns += ended
    assert seen == [[[0, 1, 0], [0, 1, 1]], [[1, 2, 0]], [[2, 3, 0], [0, 1, 1]], []]
    assert returns == [1, 3, 1]


def test_what_it_cannot_train_is_refused_in_words():
    with pytest.raises(ValueError, match="needs Discrete actions"):
        dqn.train({**SMALL, "env": "Pendulum-v1"}, Meter(10))
    with pytest.raises(ValueError, match="Did you mean batch_size"):
        dqn.train({"batchsize": 1}, Meter(10))
    with pytest.raises(RuntimeError, match="num_gpus is 99"):
        devices_for(99)


def numbered(numbers):
    column = np.float32(numbers)[:, None]
    return Transitions(column, np.int64(numbers), column[:, 0], column, np.zeros(len(column), bool))


def test_the_buffer_wraps_around_and_never_gives_a_row_that_is_being_written():
    buffer, rng = ReplayBuffer(5, 1), np.random.default_rng(0)
    for start in (0, 3, 6):
        buffer.add(numbered(range(start, start + 3)))
    assert set(buffer.sample(200, rng)[:, 0]) == {4, 5, 6, 7, 8}
    buffer._adding_until += 2  # as another thread's add does first
    assert set(buffer.sample(200, rng)[:, 0]) == {6, 7, 8}


def counted_rank(rank, settings, meter):
    weights = torch.nn.utils.parameters_to_vector(
        dqn.train_rank(rank, settings, meter).parameters()
    )
    return weights.detach(), meter.steps, meter.batches


def test_two_gloo_ranks_share_the_work_and_stay_in_step():
    settings = DQN.complete({**SMALL, "num_envs": 5, "batch_size": 33, "replay_threads": 1})
    ranks = run_ranks(counted_rank, [torch.device("cpu")] * 2, settings, Counting(2000))
    (weights0, steps0, batches0), (weights1, steps1, batches1) = ranks
    updates = (sum(steps0 + steps1) - 100) // 4
    assert (batches0, batches1) == ([17] * updates, [16] * updates)
    assert (max(steps0), max(steps1)) == (3, 2)
    assert sum(steps0 + steps1) >= 2000
    assert torch.equal(weights0, weights1)
    untrained = dqn.train(settings, Meter(1))
    assert not torch.equal(weights0, torch.nn.utils.parameters_to_vector(untrained.parameters()))


def on_two_ranks(config, meter):
    settings = DQN.complete({**SMALL, "num_envs": 4, "batch_size": 32, "update_every": 8})
    run_ranks(dqn.train_rank, [torch.device("cpu")] * 2, settings, meter)


def test_a_trial_counts_an_update_of_two_ranks_once(measure):
    metrics = measure("test_dqn:on_two_ranks", timing={"duration": 1}).metrics
    assert metrics["updates_per_step"] == pytest.approx(1 / 8, rel=0.1)
    assert metrics["samples_per_step"] == pytest.approx(4, rel=0.1)
