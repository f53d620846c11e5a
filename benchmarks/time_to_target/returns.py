"""Watches gymnasium's envs, and smooths their returns. It shares no code with autotune."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np

LEAST_EPISODES = 20


@dataclass
class Episode:
    total: float = 0.0
    is_over: bool = False


class Returns:
    """The mean of the last 20 episodes, or of as many as there are envs, in order of their start.

    Of episodes that start together the shortest end first, so an episode counts only once all
    that started before it have ended.
    """

    def __init__(self, on_start: Callable[[], None], on_mean: Callable[[float], None]) -> None:
        self.steps = 0
        self._on_start, self._on_mean = on_start, on_mean
        self._waiting: deque[Episode] = deque()
        self._counted: list[float] = []
        self._playing = self._window = 0

    def start(self) -> Episode:
        if not self._window:
            self._on_start()
        self._playing += 1
        self._window = max(self._window, self._playing, LEAST_EPISODES)
        self._waiting.append(episode := Episode())
        return episode

    def end(self, episode: Episode) -> None:
        episode.is_over = True
        self._playing -= 1
        known = len(self._counted)
        while self._waiting and self._waiting[0].is_over:
            self._counted.append(self._waiting.popleft().total)
        if len(self._counted) > known and len(self._counted) >= self._window:
            self._on_mean(fmean(self._counted[-self._window :]))


class _WatchedEnv(gym.Wrapper):
    def __init__(self, env: gym.Env, returns: Returns) -> None:
        super().__init__(env)
        self._returns = returns
        self._episode: Episode | None = None

    def reset(self, **options: Any) -> Any:
        if self._episode:
            raise RuntimeError("The clock cannot time a script that resets in mid-episode.")
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        episode = self._episode = self._episode or self._returns.start()
        _, reward, terminated, truncated, _ = result = self.env.step(action)
        self._returns.steps += 1
        episode.total += float(reward)
        if terminated or truncated:
            self._episode = None
            self._returns.end(episode)
        return result


class _WatchedVectorEnv(gym.vector.VectorWrapper):
    """For a native vector env, which resets a row on the step after its end, with no reward."""

    def __init__(self, env: gym.vector.VectorEnv, returns: Returns) -> None:
        super().__init__(env)
        self._returns = returns
        self._episodes: list[Episode] = []
        self._totals = np.zeros(env.num_envs)
        self._resetting = 0

    def step(self, actions: Any) -> Any:
        self._episodes = self._episodes or [self._returns.start() for _ in self._totals]
        _, reward, terminated, truncated, _ = result = self.env.step(actions)
        self._returns.steps += self.num_envs - self._resetting
        self._totals += reward
        ended = (terminated | truncated).nonzero()[0]
        self._resetting = len(ended)
        for row in ended:
            self._episodes[row].total, self._totals[row] = float(self._totals[row]), 0.0
            self._returns.end(self._episodes[row])
            self._episodes[row] = self._returns.start()
        return result


def watch_gymnasium(returns: Returns) -> None:
    """From now on, each env that this process makes reports to ``returns``."""
    make, make_vec = gym.make, gym.make_vec
    gym.make = lambda *args, **keys: _WatchedEnv(make(*args, **keys), returns)
    gym.make_vec = lambda *args, **keys: _WatchedVectorEnv(make_vec(*args, **keys), returns)
