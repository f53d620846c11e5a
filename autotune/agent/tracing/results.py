"""Books the steps, episodes and updates that a compiled program says it has done."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ..episodes import FollowedEnvs
from ..notes import is_inspecting, note
from ..probe import state, updates
from .marks import EVALUATION

_CHECKED_RETURNS = 16  # of each batch of episodes, since a batch may hold thousands


class Done(NamedTuple):
    """What has been done and not yet booked. It is a pytree, so traced code can return it."""

    rounds: dict[str, Any]  # by optimiser
    # Rewards and ends, with a row for each step. The key ends in the role, and sorts by position.
    played: dict[str, tuple[Any, Any]]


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
        for episode_return in returns[:_CHECKED_RETURNS].tolist():
            state.counters.return_checks.add(episode_return)
        if np.isfinite(returns).all():
            state.counters.episodes += len(returns)
            state.counters.return_sum += float(returns.sum())
        for index in np.argsort(steps, kind="stable").tolist() if self._followed else ():
            self._followed.end(int(envs[index]), float(returns[index]))  # type: ignore[union-attr]


_envs: dict[tuple[int, str, int], _Envs] = {}
sites = itertools.count(1)  # numbers the places that report


def report(rows: int, done: Done, turns: Any = None) -> None:
    """Adds a callback to the program that is being traced.

    With ``turns``, each array has an axis for the turns of a loop, and so many of them are filled.
    """

    def called_back(done: Done, turns: Any) -> None:
        on_host = jax.tree_util.tree_map(np.asarray, done)
        book(site, rows, [on_host if turns is None else merged(on_host, int(turns))])

    if done.rounds or done.played:
        site = next(sites)
        jax.debug.callback(called_back, done, turns)


def merged(done: Done, turns: int) -> Done:
    """The first ``turns`` of a loop, as if they were one."""
    played = {
        name: (rewards[:turns].reshape(-1, shape), ends[:turns].reshape(-1, shape))
        for name, (rewards, ends) in done.played.items()
        for shape in rewards.shape[-1:]
    }
    return Done({name: counts[:turns].sum() for name, counts in done.rounds.items()}, played)


def book(site: int, rows: int, calls: Sequence[Done]) -> None:
    if state.working:
        try:
            with state.counters.lock:
                _book(site, rows, calls)
        except Exception as error:
            state.give_up(error)


def _book(site: int, rows: int, calls: Sequence[Done]) -> None:
    counters, steps = state.counters, 0
    played: dict[tuple[int, str, int], list[Any]] = {}
    for name, (rewards, ends) in (item for call in calls for item in call.played.items()):
        pair = [np.asarray(array).reshape(len(array), -1) for array in (rewards, ends)]
        played.setdefault((site, name, pair[0].shape[1]), []).append(pair)
    for key, pairs in played.items():
        rewards, ends = (np.concatenate(column) for column in zip(*pairs))
        if key[1].endswith(EVALUATION):
            counters.add_evaluation_steps(rewards.size)
            continue
        if key not in _envs:
            _envs[key] = _Envs(key[2])
            if is_inspecting():
                note("envs", count=key[2])
        _envs[key].add(rewards, np.broadcast_to(ends, rewards.shape))
        steps += rewards.size
    if count := sum(max(map(np.max, call.rounds.values()), default=0) for call in calls):
        counters.add_update(int(count) * rows, int(count))
    if steps:
        counters.add_steps(steps)


def note_cycle(steps: int) -> None:
    if is_inspecting():
        note("optimiser", rates=updates.cycles.rates if updates.cycles else [], steps=steps)
        note("cycle", steps=steps)
