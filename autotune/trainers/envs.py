"""A vector env as the trainers step it, the same under every vectorisation."""

from contextlib import closing
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from autotune.agent.meter import EpisodeReporter, Meter
from autotune.trainers.children import Children, Parent, Shared
from autotune.trainers.knobs import is_atari
from autotune.trainers.task import SEED_LIMIT, Task, VectorEnv, make_vector_env


class Step(NamedTuple):
    """A value for each env, good until the next step.

    Gymnasium resets an env on the step after its episode ends, and ignores that step's action.
    Such a row is no transition: ``real`` is false there, and it is not counted.
    """

    reward: NDArray[Any]
    terminated: NDArray[np.bool_]  # not truncated: a time limit leaves value to bootstrap from
    ended: NDArray[np.bool_]  # in either way
    real: NDArray[np.bool_]
    transitions: int
    returns: list[float]  # of the episodes that ended, unclipped


class Envs:
    """Takes discrete actions numbered from 0, and continuous ones as vectors without bounds.

    ``obs`` is good until the next step. Make these before any thread, since async ones fork.
    """

    def __init__(
        self, task: Task, count: int, s: SimpleNamespace, seed: int, threads: int = 1
    ) -> None:
        self.count, self._task = count, task
        self._clips_rewards = is_atari(task.env_id)
        seed %= SEED_LIMIT
        self._envs: EnvWorkers | VectorEnv
        if s.vectorization == "async":
            self._envs = EnvWorkers(task, count, s.envs_per_worker, seed)
            obs = self._envs.obs
        else:
            self._envs = make_vector_env(task.env_id, count, s.vectorization == "native", threads)
            obs = self._envs.reset(seed=seed)[0]
        self._dtype = task.obs_dtype
        self.obs: NDArray[Any] = np.asarray(obs, self._dtype)
        self._returns = np.zeros(count)
        self._all = self._real = np.ones(count, bool)
        self._resetting = 0
        self._reporter: EpisodeReporter | None = None

    def step(self, action: NDArray[Any]) -> Step:
        obs, reward, terminated, truncated, *_ = self._envs.step(self._in_its_terms(action))
        self.obs = np.asarray(obs, self._dtype)
        real, transitions = self._real, self.count - self._resetting
        self._returns += reward
        if self._resetting:
            self._returns[~real] = 0.0
        ended = terminated | truncated
        self._resetting = int(np.count_nonzero(ended))
        self._real = ~ended if self._resetting else self._all
        returns = self._returns[ended].tolist() if self._resetting else []
        reward = np.clip(reward, -1, 1) if self._clips_rewards else reward
        return Step(reward, terminated, ended, real, transitions, returns)

    def play(self, action: NDArray[Any], meter: Meter) -> Step:
        """A step that is timed and counted."""
        with meter.phase("env"):
            step = self.step(action)
        meter.step(step.transitions)
        self._reporter = self._reporter or EpisodeReporter(meter, self.count)
        if step.returns:
            for env, episode_return in zip(step.ended.nonzero()[0], step.returns, strict=True):
                self._reporter.episode(int(env), episode_return)
        return step

    def close(self) -> None:
        self._envs.close()

    def _in_its_terms(self, action: NDArray[Any]) -> NDArray[Any]:
        space = self._task.actions
        if isinstance(space, Box):
            shaped = action.reshape(self.count, *space.shape)
            return shaped.clip(space.low, space.high).astype(space.dtype, copy=False)
        return action + space.start if space.start else action


# Envs stepped in worker processes, several to each. Gymnasium's own take a process per env.


class EnvWorkers:
    """Plays exactly as a sync vector env with the same seed. Each step overwrites its results."""

    def __init__(self, task: Task, count: int, per_worker: int, seed: int) -> None:
        shared = [
            Shared((count, *task.actions.shape), task.actions.dtype),  # type: ignore[misc]
            Shared((count, *task.obs_shape), task.obs_dtype),
            *(Shared((count,), dtype) for dtype in (np.float64, bool, bool)),
        ]
        self._action, *self._results = (array.view() for array in shared)
        self.obs = self._results[0]
        parts = [slice(start, start + per_worker) for start in range(0, count, per_worker)]
        self._workers = Children(
            "env worker", _work, [(task.env_id, seed, part, shared) for part in parts]
        )
        try:
            self._await_all()
        except BaseException:
            self.close()
            raise

    def step(self, action: NDArray[Any]) -> list[NDArray[Any]]:
        """Observations, rewards, terminations and truncations."""
        self._action[:] = action
        for worker in range(len(self._workers)):
            self._workers.send(worker)
        self._await_all()
        return self._results

    def close(self) -> None:
        self._workers.close()

    def _await_all(self) -> None:
        waiting = len(self._workers)
        while waiting:
            waiting -= len(self._workers.receive())


def _work(parent: Parent, env_id: str, seed: int, part: slice, shared: list[Shared]) -> None:
    action, *results = (array.view()[part] for array in shared)
    with closing(make_vector_env(env_id, len(action))) as envs:
        results[0][:] = envs.reset(seed=seed + part.start)[0]
        while True:
            parent.send()
            parent.receive()
            for result, new in zip(results, envs.step(action.copy()), strict=False):
                result[:] = new
