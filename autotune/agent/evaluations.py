"""Collects the returns of an evaluation's episodes, and gives their mean once it is over."""

from __future__ import annotations

import math
from threading import get_ident
from typing import Dict, List

_Rows = Dict[int, List[float]]  # the returns of each row of a vector env


class Evaluations:
    """Each thread has its own evaluation under way. The caller holds a lock."""

    def __init__(self) -> None:
        self.latest = (0, 0, 0.0, 0.0)  # as in a Reading
        # By thread, and then by the probe's rollout and env.
        self._under_way: dict[int, dict[tuple[object, int], _Rows]] = {}

    @property
    def episodes_so_far(self) -> int:
        envs = self._under_way.get(get_ident(), {})
        return sum(len(returns) for rows in envs.values() for returns in rows.values())

    def add(
        self, episode_return: float, rollout: object = None, env: int = 0, row: int = 0
    ) -> None:
        """Give the ``row`` of a vector env whose rows all play on until the evaluation ends."""
        if math.isfinite(episode_return):
            rows = self._under_way.setdefault(get_ident(), {}).setdefault((rollout, env), {})
            rows.setdefault(row, []).append(episode_return)

    def discard(self, rollout: object = None) -> None:
        envs = self._under_way.get(get_ident(), {})
        for key in [key for key in envs if key[0] is rollout]:
            del envs[key]

    def finish(self) -> bool:
        """True if this thread had an evaluation with an episode in it."""
        envs = self._under_way.pop(get_ident(), None)
        if not envs:
            return False
        returns = [value for rows in envs.values() for value in _as_many_of_each(rows)]
        count = len(returns)
        mean = sum(returns) / count
        squares = sum((value - mean) * (value - mean) for value in returns)
        error = math.sqrt(squares / max(count - 1, 1) / count)
        if not math.isfinite(mean + error):
            return False
        self.latest = self.latest[0] + 1, count, mean, error
        return True


def _as_many_of_each(rows: _Rows) -> list[float]:
    """A row with short episodes fits in more of them, which would tilt the mean."""
    count = min(map(len, rows.values()))
    return [value for returns in rows.values() for value in returns[:count]]
