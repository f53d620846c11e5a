"""Prioritised replay (Schaul et al., 2016), in its proportional form."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.trainers.replay import AHEAD, WEIGHT, Replay, Rows, repeat_rows
from autotune.trainers.task import Task

# numpy's cost is per call, so the tree is wide: 10^6 leaves take 4 levels, and not 20.
_FAN_OUT = 32
_LEAST_ERROR = 1e-6  # so that every transition can still be drawn


class SumTree:
    """Draws leaves in proportion to their values. Sums are made anew, so no error builds up."""

    def __init__(self, size: int) -> None:
        self._levels: list[NDArray[np.float64]] = []  # from the leaves up, in groups of siblings
        while size > 1 or not self._levels:
            size = math.ceil(size / _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))
        self.leaves = self._levels[0].reshape(-1)

    def set(self, index: Rows, values: NDArray[Any] | float) -> None:
        self.leaves[index] = values
        for level, above in zip(self._levels, self._levels[1:], strict=False):
            index = np.unique(index // _FAN_OUT)
            above.reshape(-1)[index] = level[index].sum(1)

    def draw(self, count: int, rng: np.random.Generator) -> Rows:
        index = np.zeros(count, np.int64)
        for level in reversed(self._levels):
            sums = level[index].cumsum(1)
            point = rng.random((count, 1)) * sums[:, -1:]
            index = index * _FAN_OUT + (sums > point).argmax(1)
        return index


class PrioritisedReplay(Replay):
    """A transition is drawn in proportion to its error to the power ``alpha``.

    Its weight is that priority to the power of minus ``beta``, over the batch's largest weight.
    """

    def __init__(
        self, task: Task, capacity: int, compression: str, alpha: float, beta: float
    ) -> None:
        super().__init__(task, capacity, compression)
        self._tree, self._alpha, self._beta = SumTree(capacity), alpha, beta

    def add_with_errors(
        self, obs: NDArray[Any], transitions: NDArray[np.float32], errors: NDArray[Any]
    ) -> None:
        """The transitions, and their errors, are those of the first observations."""
        with self._lock:
            numbers = self._stored + np.arange(len(obs))
            self.add(obs, transitions)
            self.set_errors(numbers, np.concatenate([errors, np.zeros(len(obs) - len(errors))]))

    def set_errors(self, numbers: Rows, errors: NDArray[Any]) -> None:
        """Rows that were overwritten since they were drawn are passed over."""
        if not np.isfinite(errors).all():
            raise FloatingPointError("The action values are no longer finite: training diverged.")
        with self._lock:
            kept = self._is_kept(numbers)
            priorities = (abs(errors[kept]) + _LEAST_ERROR) ** self._alpha
            self._set(numbers[kept] % self._capacity, priorities)

    def fill_by_repeating(self) -> None:
        priorities = self._tree.leaves[: self._capacity]
        repeat_rows(priorities, len(self))
        super().fill_by_repeating()
        self._set(np.arange(self._capacity), priorities)

    def _set(self, rows: Rows, priorities: NDArray[Any]) -> None:
        self._tree.set(rows, priorities * (self._transitions[rows, AHEAD] > 0))

    def _draw(self, count: int, rng: np.random.Generator) -> tuple[Rows, NDArray[np.float32]]:
        rows = self._tree.draw(count, rng)
        transitions, priorities = self._transitions.take(rows, axis=0), self._tree.leaves[rows]
        transitions[:, WEIGHT] = (priorities.min() / priorities) ** self._beta
        return rows, transitions
