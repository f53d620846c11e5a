"""Reads what an env's ``step`` returned, without changing it or waiting for a GPU."""

from __future__ import annotations

from typing import Any


class Episodes:
    """The episodes under way in one env, or in each row of a vector env."""

    def __init__(self) -> None:
        self.sums: Any = 0.0
        self.just_ended = 0  # rows that ended on the last step
        # A monitor further in knows the real return, before any clipping or scaling.
        self.has_monitor = False


def rows_of(result: Any) -> int:
    """One flag of termination for each env. A multi-agent env has a dict, and is one env."""
    flags = result[2]
    if isinstance(flags, (list, tuple)):
        return len(flags)
    shape: Any = getattr(flags, "shape", ())
    return int(shape[0]) if len(shape) else 1


def episode_ends(episodes: Episodes, result: Any) -> list[float]:
    """The returns of the episodes that this step ended."""
    reward, ended, info = result[1], result[2], result[-1]
    kind = type(ended).__name__
    if kind in ("bool", "bool_", "int"):
        if getattr(reward, "ndim", 0) or isinstance(reward, (dict, list, tuple, type(None))):
            return []
        episodes.sums += 0.0 if hasattr(reward, "is_cuda") and reward.is_cuda else float(reward)
        if not (ended or (len(result) == 5 and result[3])):
            return []
        own, episodes.sums = episodes.sums, 0.0
        return _prefer_monitor(episodes, [(own, _monitored(info))])
    is_plain_vector = kind == "ndarray" and ended.ndim == 1 and ended.dtype == bool
    if not is_plain_vector or getattr(reward, "shape", None) != ended.shape:
        return []
    if getattr(episodes.sums, "shape", ended.shape) != ended.shape:
        episodes.sums = 0.0
    episodes.sums = episodes.sums + reward
    rows = (ended | result[3] if len(result) == 5 else ended).nonzero()[0]
    episodes.just_ended = len(rows)
    if not len(rows):
        return []
    pairs = [(float(episodes.sums[row]), _monitored_row(info, row)) for row in rows]
    episodes.sums[rows] = 0
    return _prefer_monitor(episodes, pairs)


def _prefer_monitor(episodes: Episodes, pairs: list[tuple[float, float | None]]) -> list[float]:
    monitored = [value for _, value in pairs if value is not None]
    episodes.has_monitor = episodes.has_monitor or bool(monitored)
    return monitored if episodes.has_monitor else [own for own, _ in pairs]


def _monitored(info: Any, row: int = 0) -> float | None:
    episode = info.get("episode") if isinstance(info, dict) else None
    if not isinstance(episode, dict) or "r" not in episode:
        return None
    return float(episode["r"][row] if getattr(episode["r"], "ndim", 0) else episode["r"])


def _monitored_row(info: Any, row: int) -> float | None:
    """Infos are a list in SB3 and a dict of arrays in gymnasium, whose last may be set aside."""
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
