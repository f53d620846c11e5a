"""What the tests of the built-in trainers share: a meter that keeps count, and small envs."""

import multiprocessing
from importlib import import_module
from statistics import fmean
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch

from autotune import Meter
from autotune.trainers.envs import Envs
from autotune.trainers.knobs import BUILT_INS, PPO
from autotune.trainers.rollout import Rollout
from autotune.trainers.task import task_for

PONG, STACK = "ALE/Pong-v5", (4, 84, 84)


class Counting(Meter):
    """Steps and returns are those of forked actors too. The lists are this process's own."""

    def __init__(self, steps, seed=0, speed_trial=False, target=None):
        super().__init__(None, seed)
        self.limit, self.speed_trial, self.target = steps, speed_trial, target
        self.steps, self.batches, self.lags = [], [], []
        self._totals = multiprocessing.get_context("spawn").Array("d", 2)  # steps, episodes
        self._returns = multiprocessing.RawArray("d", 20)
        self.reached_target = False

    @property
    def total_steps(self):
        return int(self._totals.get_obj()[0])  # an actor may have been ended with the lock

    @property
    def running(self):
        if self.target is not None and self._totals.get_obj()[1] >= 20:
            self.reached_target = fmean(self._returns) >= self.target
        return self.total_steps < self.limit and not self.reached_target

    def step(self, steps=1):
        self.steps.append(steps)
        with self._totals:
            self._totals[0] += steps

    def update(self, samples, policy_lag=None):
        self.batches.append(samples)
        self.lags.append(policy_lag)

    def episode(self, episode_return):
        with self._totals:
            self._returns[int(self._totals[1]) % 20] = episode_return
            self._totals[1] += 1


def module(name):
    return import_module(BUILT_INS[name].module)


def small(name, **config):
    early = {"learning_starts": 100} if name in ("dqn", "apex") else {}
    return {"num_gpus": 0, "num_threads": 1, "hidden_size": 16, **early, **config}


def train(name, meter, **config):
    return module(name).train(small(name, **config), meter)


def weights(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def envs_of(env, count, vectorization="sync", envs_per_worker=1, seed=0):
    s = SimpleNamespace(vectorization=vectorization, envs_per_worker=envs_per_worker)
    return Envs(task_for(PPO, env, vectorization), count, s, seed)


def watch(monkeypatch, owner, name, note):
    """A list of ``note(*arguments)`` for each call, which goes on as it would."""
    notes, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: notes.append(note(*a)) or function(*a, **k))
    return notes


def played(rewards, endings, output=None, action=None):
    """A rollout of one env. Each ending is `.`, `T` for terminated, `C` for cut off, or `R`."""
    kinds = np.array(list(endings))[:, None]
    return Rollout(
        np.zeros((len(rewards) + 1, 1, 1), np.float32),
        np.float32(output or [[0]] * (len(rewards) + 1))[:, None],
        np.int64(action or [0] * len(rewards))[:, None],
        np.float32(rewards)[:, None],
        kinds == "T",
        (kinds == "T") | (kinds == "C"),
        kinds != "R",
    )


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


class Aim(gym.Env):
    """Ten shots at random targets. A policy that ignores them averages under -3."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(-1, 1, (1, 1))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), {}

    def step(self, action):
        assert action in self.action_space
        reward = -(float(action[0, 0] - self.target[0]) ** 2)
        return self.draw(), reward, False, False, {}

    def draw(self):
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target


class Noise(gym.Env):
    """No two images are alike. Action 2 ends an episode, and a time limit cuts one at 4."""

    action_space = gym.spaces.Discrete(3)

    def __init__(self, shape, dtype):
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
        space = self.observation_space
        self.obs = self.np_random.integers(256, size=space.shape).astype(space.dtype)
        return self.obs


def noise(*shape, dtype=np.uint8):
    name = f"Noise{'x'.join(map(str, shape))}{dtype.__name__}-v0"
    if name not in gym.registry:
        gym.register(name, Noise, max_episode_steps=4, kwargs={"shape": shape, "dtype": dtype})
    return name


gym.register("Corridor-v0", Corridor, max_episode_steps=3)
gym.register("Aim-v0", Aim, max_episode_steps=10)
