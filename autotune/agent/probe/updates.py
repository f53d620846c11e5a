"""Books gradient updates, for the adapters of every library.

An update is one round of the optimisers: it ends when one of them steps again, so SAC's three count
once.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any

from ..notes import is_inspecting, note
from . import roles, state

_NOTED_CYCLES = 25


class _Round(threading.local):
    def __init__(self) -> None:
        self.optimisers: set[Hashable] = set()
        self.samples = self.steps = 0
        self.is_counted_above = False  # by a call that knows more, such as Keras's fit


this_round = _Round()


def note_step(optimiser: Hashable, samples: int, count: int = 1) -> None:
    """``count`` steps of one optimiser, each on so many samples."""
    current = this_round
    if optimiser in current.optimisers or not current.optimisers:
        roles.note_update()
        current.optimisers.clear()
        current.samples = samples
        state.counters.add_update(samples * count, count)
    current.optimisers.add(optimiser)
    if samples > current.samples:
        state.counters.add_samples((samples - current.samples) * count)
        current.samples = samples


def book_steps(optimiser: Hashable, samples: int, count: int = 1) -> None:
    """All that an adapter does for an optimiser's step, unless it is torch's."""
    if state.working and count and not this_round.is_counted_above:
        try:
            state.close_update()
            state.thread.first_forward = None
            note_step(optimiser, samples, count)
            if cycles:
                cycles.note()
        except Exception as error:
            state.give_up(error)


# The profiler knows these by their names, which tell it what the call beneath them does.
def call_network(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    if state.trial.profile and not state.thread.inside_env:
        state.thread.first_forward = state.thread.first_forward or state.perf_counter()
    return function(*arguments, **keywords)


def call_update(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


def call_counted(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Calls a function whose updates the caller counts itself."""
    before, this_round.is_counted_above = this_round.is_counted_above, True
    try:
        return function(*arguments, **keywords)
    finally:
        this_round.is_counted_above = before


class _Cycles:
    """Notes what the search for knobs needs to know. For torch, ``inspection`` does that."""

    def __init__(self) -> None:
        self.rates: list[float] = []
        self._last_steps: int | None = None
        self._noted = 0

    def note(self) -> None:
        steps = state.counters.steps
        if self._last_steps is None:
            note("optimiser", rates=self.rates, steps=steps)
        elif steps > self._last_steps and self._noted < _NOTED_CYCLES:
            self._noted += 1
            note("cycle", steps=steps - self._last_steps)
        self._last_steps = steps


cycles: _Cycles | None = None


def note_optimiser(rate: Any) -> None:
    """Says that the script has made an optimiser, which may not step for a long time."""
    global cycles
    if is_inspecting():
        if cycles is None:
            cycles = _Cycles()
            note("has_optimiser")
        if isinstance(rate, float) and len(cycles.rates) < _NOTED_CYCLES:
            cycles.rates.append(rate)
