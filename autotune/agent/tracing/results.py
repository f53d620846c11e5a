"""Books what a compiled program reports through a callback, which runs once that work is done."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..episodes import FollowedEnvs
from ..notes import is_inspecting, note
from ..probe import state, updates


class _Envs:
    """The episodes under way in the envs that one line steps."""

    def __init__(self, count: int) -> None:
        self._sums = np.zeros(count)
        is_timed = state.trial.speed_trial or state.trial.profile
        # Following each episode costs more than such envs take to play it.
        self._followed = None if is_timed else FollowedEnvs(state.counters.start_order, count)

    def add(self, rewards: Any, done: Any) -> None:
        """Both have a row for each step."""
        totals = self._sums + np.cumsum(rewards, axis=0, dtype=float)
        envs, steps = np.nonzero(done.T)
        at_ends = totals[steps, envs]
        is_first = np.diff(envs, prepend=-1) != 0
        returns = at_ends - np.where(is_first, 0, np.roll(at_ends, 1))
        self._sums = totals[-1] - np.bincount(envs, returns, len(self._sums))
        if np.isfinite(returns).all():
            state.counters.episodes += len(returns)
            state.counters.return_sum += float(returns.sum())
        for index in np.argsort(steps, kind="stable").tolist() if self._followed else ():
            self._followed.end(int(envs[index]), float(returns[index]))  # type: ignore[union-attr]


_envs: dict[tuple[int, int, int], _Envs] = {}


def book(
    site: int, rounds: Mapping[str, Any], rows: int, played: Sequence[tuple[bool, Any, Any]]
) -> None:
    """``played`` has, for each place that steps envs: whether it evaluates, rewards and ends."""
    if not state.working:
        return
    counters, steps = state.counters, 0
    try:
        with counters.lock:
            for index, (evaluates, rewards, done) in enumerate(played):
                rewards, done = np.atleast_2d(rewards, done)
                if evaluates:
                    counters.add_evaluation_steps(rewards.size)
                    continue
                key = site, index, rewards.shape[1]
                if key not in _envs:
                    _envs[key] = _Envs(rewards.shape[1])
                    if is_inspecting():
                        note("envs", count=rewards.shape[1])
                _envs[key].add(rewards, done)
                steps += rewards.size
            if count := max((int(np.sum(own)) for own in rounds.values()), default=0):
                counters.add_update(count * rows, count)
            if steps:
                counters.add_steps(steps)
    except Exception as error:
        state.give_up(error)


def note_cycle(steps: int) -> None:
    if is_inspecting():
        note("optimiser", rates=updates.cycles.rates if updates.cycles else [], steps=steps)
        note("cycle", steps=steps)
