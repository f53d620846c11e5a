"""Envs stepped in worker processes, several to each. Gymnasium's own take a process per env."""

from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.trainers.children import Children, Parent, Shared
from autotune.trainers.task import Task, make_vector_env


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
