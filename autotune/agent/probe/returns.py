"""Reads what an env's ``step`` returned, without changing it or waiting for a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

# Up to this many rows, lists are quicker than numpy, whose code the network has pushed out of the
# CPU's cache since the last step.
_FEW_ROWS = 32
_MAX_UNSUMMED = 256


class Episodes:
    """The episodes under way in one env, or in each row of a vector env."""

    def __init__(self) -> None:
        self.just_ended = 0  # rows that ended on the last step
        self._sums: Any = 0.0
        self._unsummed: list[list[float]] = []  # the rewards of the last steps of a few rows
        self._shape: tuple[int, ...] | None = None  # known once it is seen to be a plain vector
        # A monitor wrapper reports the real return, from before any clipping or scaling.
        self._has_monitor = False

    def read(self, result: Any) -> tuple[int, Sequence[float]]:
        """How many envs took this step, and the returns of the episodes that it ended."""
        reward, ended = result[1], result[2]
        shape = getattr(ended, "shape", ())
        if shape != self._shape:
            kind = type(ended).__name__
            if kind in ("bool", "bool_", "int"):
                return 1, self._read_one(result)
            is_plain = kind == "ndarray" and len(shape) == 1 and ended.dtype == bool
            if not is_plain or type(reward) is not type(ended) or reward.shape != shape:
                # One flag for each env. A multi-agent env has a dict, and is one env.
                rows = len(ended) if isinstance(ended, (list, tuple)) or len(shape) else 1
                return rows, ()
            self._shape, self._sums, self._unsummed = shape, 0.0, []
        rows = len(ended)
        if rows > _FEW_ROWS:
            self._sums = self._sums + reward
        else:
            self._unsummed.append(reward.tolist())
            is_over = True in ended.tolist() or (len(result) == 5 and True in result[3].tolist())
            if not is_over and len(self._unsummed) < _MAX_UNSUMMED:
                self.just_ended = 0
                return rows, ()
            so_far = self._sums or [0.0] * rows
            self._sums = list(map(sum, zip(so_far, *self._unsummed)))
            self._unsummed.clear()
        ends = (ended | result[3] if len(result) == 5 else ended).nonzero()[0].tolist()
        self.just_ended = len(ends)
        pairs = [(float(self._sums[row]), _monitored_row(result[-1], row)) for row in ends]
        for row in ends:
            self._sums[row] = 0
        return rows, self._prefer_monitor(pairs)

    def _read_one(self, result: Any) -> Sequence[float]:
        reward = result[1]
        if getattr(reward, "ndim", 0) or isinstance(reward, (dict, list, tuple, type(None))):
            return ()
        self._sums += 0.0 if getattr(reward, "is_cuda", False) else float(reward)
        if not (result[2] or (len(result) == 5 and result[3])):
            return ()
        own, self._sums = self._sums, 0.0
        return self._prefer_monitor([(own, _monitored(result[-1]))])

    def _prefer_monitor(self, pairs: list[tuple[float, float | None]]) -> list[float]:
        monitored = [value for _, value in pairs if value is not None]
        self._has_monitor = self._has_monitor or bool(monitored)
        return monitored if self._has_monitor else [own for own, _ in pairs]


def _monitored(info: Any, row: int = 0) -> float | None:
    episode = info.get("episode") if isinstance(info, dict) else None
    if not isinstance(episode, dict) or "r" not in episode:
        return None
    return float(episode["r"][row] if getattr(episode["r"], "ndim", 0) else episode["r"])


def _monitored_row(info: Any, row: int) -> float | None:
    """Infos are a list in SB3. In gymnasium they are a dict of arrays, or under final_info."""
    if isinstance(info, (list, tuple)):
        return _monitored(info[row])
    if not isinstance(info, dict):
        return None
    if "_episode" in info:
        return _monitored(info, row) if info["_episode"][row] else None
    final = info.get("final_info")
    if final is None or isinstance(final, dict):
        return _monitored_row(final, row)
    return _monitored(final[row])
