"""The smoothed return by which the benchmark of the time to the target judges every tuner."""

import runpy

import gymnasium as gym
import numpy as np
import pytest
from support import ROOT

RETURNS = runpy.run_path(str(ROOT / "benchmarks" / "time_to_target" / "returns.py"))


def watched():
    starts, means = [], []
    return RETURNS["Returns"](lambda: starts.append(True), means.append), starts, means


def test_short_episodes_wait_for_the_long_ones_that_started_with_them():
    returns, starts, means = watched()
    longest, *others = [returns.start() for _ in range(40)]
    for episode in others:
        episode.total = 10
        returns.end(episode)
    assert means == []
    longest.total = 410
    returns.end(longest)
    assert (starts, means) == ([True], [20])


@pytest.mark.parametrize("is_native", [False, True])
def test_the_first_mean_is_that_of_each_envs_first_episode(monkeypatch, is_native):
    for name in ("make", "make_vec"):
        monkeypatch.setattr(gym, name, getattr(gym, name))  # restored after the test
    returns, _, means = watched()
    RETURNS["watch_gymnasium"](returns)
    if is_native:
        envs = gym.make_vec("CartPole-v1", 20)
    else:
        envs = gym.vector.SyncVectorEnv([lambda: gym.make("CartPole-v1")] * 20)
    envs.reset(seed=0)
    lengths, is_playing = np.zeros(20), np.ones(20, bool)
    while is_playing.any():
        assert means == []
        lengths += is_playing
        is_playing &= ~envs.step(np.zeros(20, int))[2]
    assert means == [pytest.approx(lengths.mean())]
