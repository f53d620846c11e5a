"""The built-in DQN on images and on Atari."""

import sys
import threading

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from test_dqn import Counting

from autotune import Meter
from autotune.trainers import dqn
from autotune.trainers.envs import Envs, ImageStep
from autotune.trainers.image_replay import ImageBuffer

SMALL = {"num_gpus": 0, "num_threads": 1, "learning_starts": 100, "batch_size": 8}
PONG, STACK = "ALE/Pong-v5", (4, 84, 84)


class Noise(gym.Env):
    """No two images are alike. Action 2 ends an episode, and a time limit cuts one at 4."""

    action_space = gym.spaces.Discrete(3)

    def __init__(self, shape, dtype=np.uint8):
        self.observation_space = gym.spaces.Box(0, 255, shape, dtype)
        self.happened = []

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), {}

    def step(self, action):
        obs, reward, terminated = self.obs, self.np_random.integers(-9, 9) / 2, bool(action == 2)
        self.happened.append((obs.tobytes(), self.draw().tobytes(), action, reward, terminated))
        return self.obs, reward, terminated, False, {}

    def draw(self):
        self.obs = self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)
        return self.obs


def noise(*shape, dtype=np.uint8):
    name = f"Noise{'x'.join(map(str, shape))}{dtype.__name__}-v0"
    if name not in gym.registry:
        gym.register(name, Noise, max_episode_steps=4, kwargs={"shape": shape, "dtype": dtype})
    return name


class Played:
    def __init__(self, count, capacity):
        self.envs = Envs(noise(3, 3, 3), count, "sync", seed=0)
        self.buffer = ImageBuffer(capacity, self.envs.obs_shape, count)
        self.rng = np.random.default_rng(0)

    def step(self, times=1):
        """The transitions of these steps, as the envs themselves saw them."""
        logs = [env.unwrapped.happened for env in self.envs._envs.envs]
        for _ in range(times):
            self.buffer.add(self.envs.step(self.rng.integers(3, size=self.envs.count))[0])
        happened = {transition for log in logs for transition in log}
        for log in logs:
            log.clear()
        return happened

    def sample(self, count=500):
        rows = self.buffer.sample(count, np.random.default_rng(1))
        return {
            (obs.numpy().tobytes(), next_obs.numpy().tobytes(), *(x.item() for x in rest))
            for obs, next_obs, *rest in zip(
                *self.buffer.unpack(torch.from_numpy(rows)), strict=True
            )
        }


@pytest.mark.parametrize(("count", "capacity", "steps_kept"), [(1, 2, 2), (1, 7, 7), (3, 11, 4)])
def test_samples_are_exactly_the_latest_transitions(count, capacity, steps_kept):
    played, steps = Played(count, capacity), []
    for _ in range(30):
        steps.append(played.step())
        assert played.sample(200) == set().union(*steps[-steps_kept:])


@pytest.mark.parametrize("capacity", [6, 16, 51])
def test_repeating_invents_no_transition_and_play_goes_on_after_it(capacity):
    played = Played(2, capacity)
    happened = played.step(5)
    played.buffer.fill_by_repeating()
    assert played.buffer._rows.any(axis=1).all()
    for _ in range(30):
        happened |= (latest := played.step())
        assert latest <= played.sample() <= happened


def test_a_row_that_is_being_written_is_never_drawn():
    played = Played(2, 6)
    steps = [played.step() for _ in range(9)]
    played.buffer._adding_until += 2  # as another thread's add does first
    assert played.sample() == steps[-1] | steps[-2]


def test_threads_sample_real_transitions_while_another_adds():
    played, sampled, done = Played(2, 200), set(), threading.Event()
    happened = played.step(3)

    def sample():
        while not done.wait(0.002):  # with no pause, they would starve the adder of the GIL
            sampled.update(played.sample(4))

    threads = [threading.Thread(target=sample) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        happened |= played.step(300)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert sampled
    assert sampled <= happened


def test_ram_grows_by_one_image_a_step_in_a_buffer_larger_than_the_machine():
    images, ones = np.ones((4, *STACK), np.uint8), np.ones(4, np.int64)
    step = ImageStep(images, ones, ones, images, ones == 0, ones == 1)
    before = psutil.Process().memory_info().rss
    buffer = ImageBuffer(4 * psutil.virtual_memory().total // 28_224, STACK, 4)
    for _ in range(1000):
        buffer.add(step)
    assert (psutil.Process().memory_info().rss - before) / 4000 == pytest.approx(28_224, rel=0.1)


@pytest.mark.parametrize("shape", [(2, 36, 45), (45, 36, 2)])
def test_the_network_takes_bytes_with_channels_first_or_last(shape):
    meter = Counting(40, speed_trial=True)
    knobs = {"env": noise(*shape), "num_envs": 3, "buffer_size": 2000, "replay_threads": 1}
    q = dqn.train({**SMALL, **knobs}, meter)
    white = torch.full((5, *shape), 255, dtype=torch.uint8)
    assert torch.equal(q[0](white), torch.ones(5, 2, *(side for side in shape if side != 2)))
    assert q(white).shape == (5, 3)
    assert len(meter.batches) == sum(meter.steps) // 4


def test_images_that_it_cannot_take_are_refused_in_words():
    with pytest.raises(ValueError, match=r"at least 36x36 pixels.* are 35x84"):
        dqn.train({**SMALL, "env": noise(35, 84, 3)}, Meter(10))
    with pytest.raises(ValueError, match="3-D Box of uint8"):
        dqn.train({**SMALL, "env": noise(*STACK, dtype=np.float32)}, Meter(10))


def test_pong_trains_on_stacks_whatever_the_vectorization(monkeypatch):
    seen, update = set(), dqn.Learner.update
    monkeypatch.setattr(
        dqn.Learner,
        "update",
        lambda self, b: seen.add((b.obs.shape, b.obs.dtype)) or update(self, b),
    )
    meter = Counting(300)
    knobs = {"env": PONG, "num_envs": 2, "vectorization": "async", "buffer_size": 1_000_000}
    q = dqn.train({**SMALL, **knobs, "update_every": 10}, meter)
    assert (seen, len(meter.batches)) == ({((8, *STACK), torch.uint8)}, 20)
    assert sum(weights.numel() for weights in q.parameters()) == 1_687_206
    assert all(weights.isfinite().all() for weights in q.parameters())


def test_atari_rewards_are_clipped_and_its_returns_are_not():
    envs, rng = Envs("ALE/SpaceInvaders-v5", 1, "sync", seed=2**32 - 1), np.random.default_rng(0)
    rewards, returns = [], []
    while not returns:
        new, returns = envs.step(rng.integers(envs.num_actions, size=1))
        rewards += new.reward.tolist()
    assert set(rewards) == {0, 1}
    assert returns[0] >= 5 * sum(rewards)  # an invader is worth at least 5 points
    assert [len(envs.step(np.zeros(1, np.int64))[0]) for _ in range(2)] == [0, 1]


def test_num_threads_caps_the_emulator(monkeypatch):
    threads, make_vec = [], gym.make_vec
    monkeypatch.setattr(
        gym, "make_vec", lambda *a, **k: threads.append(k["num_threads"]) or make_vec(*a, **k)
    )
    dqn.train({**SMALL, "env": PONG, "num_envs": 2}, Meter(1))
    assert threads == [1]


def test_atari_without_the_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[atari\]"'):
        dqn.train({**SMALL, "env": PONG}, Meter(10))
