"""Holds the work that JAX has been given, and books it once it is done."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from typing import Any

import jax
import numpy as np

from ..probe import roles, state, updates
from . import results
from .marks import Work

# Rewards are read together, since each reading costs more than a step of such an env.
_READ_EVERY_SEC = 0.02

# For updates: a part of their result, their count and their samples.
_updates: deque[tuple[Any, int, int]] = deque()
# For a call that has returned what it did: its site, the size of its batch, and that.
_returned: deque[tuple[int, int, results.Done]] = deque()
_next_read = 0.0


def add_updates(result: Any, work: Work) -> None:
    part = _plain_array(result)
    if part is None:
        part = next(iter(jax.tree_util.tree_leaves(result)), None)
    if isinstance(part := concrete(part), jax.core.Tracer):
        state.report_gap("updates run under pmap, or in a loop outside jax.jit, and are not seen")
        return
    state.close_update()
    state.thread.first_forward = None
    roles.note_update()
    # Separate functions for an actor and its critic make one round, as two optimisers do.
    optimisers, current, steps = set(work.updates), updates.this_round, state.counters.steps
    has_stepped, current.steps = state.thread.has_env and current.steps < steps, steps
    if current.optimisers and current.optimisers.isdisjoint(optimisers) and not has_stepped:
        current.optimisers |= optimisers
        return
    current.optimisers = set(optimisers)
    _updates.append((part, work.rounds, work.rows))
    if updates.cycles:
        updates.cycles.note()


def add_returned(site: int, rows: int, done: results.Done) -> None:
    if state.thread.inside_env:  # a gymnasium env around this one is counted already
        return
    parts = (*done.rounds.values(), *itertools.chain(*done.played.values()))
    if any(isinstance(part, jax.core.Tracer) for part in parts):
        plain = jax.tree_util.tree_map(concrete, done)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree_util.tree_leaves(plain)):
            results.report(rows, done)
            return
        done = plain
    _returned.append((site, rows, done))
    settle()


def concrete(value: Any) -> Any:
    """Under a vmap outside any jit, the whole batch. Its axis comes last."""
    while type(value).__name__ == "BatchTracer":
        whole, axis = concrete(value.val), value.batch_dim
        is_moved = isinstance(axis, int) and not isinstance(whole, jax.core.Tracer)
        value = np.moveaxis(np.asarray(whole), axis, -1) if is_moved else whole
    return value


def settle(is_last: bool = False) -> None:
    """At the process's end, all is booked, since JAX finishes its work before it exits."""
    global _next_read
    with contextlib.suppress(IndexError):  # none is left
        while _updates and (is_last or _is_ready(_updates[0][0])):
            _, count, rows = _updates.popleft()
            state.counters.add_update(count * rows, count)
    if _returned and (is_last or state.perf_counter() >= _next_read):
        _next_read, ready = state.perf_counter() + _READ_EVERY_SEC, []
        with contextlib.suppress(IndexError):
            while is_last or _is_ready(jax.tree_util.tree_leaves(_returned[0][2])[0]):
                ready.append(_returned.popleft())
        for site in dict.fromkeys(call[:2] for call in ready):
            results.book(*site, [call[2] for call in ready if call[:2] == site])


def _plain_array(result: Any) -> Any:
    """One that lies outside any train state, which is slow to flatten."""
    if type(result) is tuple or type(result) is dict or type(result) is list:
        for part in reversed(result.values() if type(result) is dict else result):
            if (array := _plain_array(part)) is not None:
                return array
        return None
    return result if hasattr(type(result), "shape") else None


def _is_ready(array: Any) -> bool:
    """One that was donated to a later call has been computed."""
    return bool(not hasattr(array, "is_ready") or array.is_deleted() or array.is_ready())
