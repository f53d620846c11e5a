"""Notes what a run's task is: its envs, its length, and how often it saves, evaluates and logs.

The probe calls this around each outermost call of an env, in the runs that check a change and in
those that read the length.
"""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ..notes import note
from ..probe import state
from ..probe.steps import WORKER_FLAG
from . import loops
from .replay import replays

_MOST_REPLAYED = 3  # of the envs that one process steps, since some of them only evaluate


class _Sample(NamedTuple):
    moment: loops.Moment
    steps: int
    number: int  # of cycles so far, or of steps of the env where there is no update


class TaskWatcher:
    def __init__(self, replays_envs: bool = True) -> None:
        self._most_replayed = _MOST_REPLAYED if replays_envs else 0
        self._start()
        os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self._replays: dict[int, list[dict[str, Any]]] = {}  # by the id of an env
        self._followed: int | None = None  # the id of the first env that is trained on
        self._envs = 1
        self._calls = self._cycles = self._updates = 0
        self._length = 1  # of its episode, whose first step has shown that it is trained on
        self._restarting: dict[str, tuple[float, bool, bool, bool]] = {}
        self._first: _Sample | None = None
        self._has_ended = False  # its episode

    def call(
        self, method: Callable[..., Any], is_reset: bool, arguments: Any, keywords: dict[str, Any]
    ) -> Any:
        """Calls an env's step or reset. What cannot be examined is left unknown."""
        with contextlib.suppress(Exception):
            (self._before_reset if is_reset else self._before_step)(arguments[0])
        result = method(*arguments, **keywords)
        with contextlib.suppress(Exception):
            if not is_reset:
                self._after_step(arguments[0], result)
        return result

    def _before_step(self, env: Any) -> None:
        if (
            id(env) not in self._replays
            and len(self._replays) < self._most_replayed
            and not self._cycles
        ):
            self._replays[id(env)] = []
            self._replays[id(env)] = replays(env)
            if getattr(multiprocessing.current_process(), WORKER_FLAG, False):
                self._note_replays(id(env))
        if id(env) != self._followed:
            return
        self._calls += 1
        if state.counters.updates > self._updates:
            self._updates, self._cycles = state.counters.updates, self._cycles + 1
            self._first = self._first if self._cycles > 1 else None
            self._sample(self._cycles)
        elif not self._cycles:
            self._sample(self._calls)

    def _after_step(self, env: Any, result: Any) -> None:
        if id(env) == self._followed:
            self._length += 1
            self._has_ended = self._envs == 1 and any(map(_is_true, result[2:-1]))

    def _before_reset(self, env: Any) -> None:
        if id(env) == self._followed:
            if self._length and not self._has_ended and self._envs == 1:
                note("cut", steps=self._length)
            self._length = 0

    def trains_on(self, env_id: int, all_envs: int) -> None:
        """``all_envs`` counts the envs of this process that are known to be trained on."""
        self._followed, self._envs = self._followed or env_id, all_envs
        self._note_replays(env_id)

    def _note_replays(self, env_id: int) -> None:
        for played in self._replays.get(env_id, ()):
            note("replay", **played)

    def _sample(self, number: int) -> None:
        """The first moment is compared with later ones, at numbers that are powers of two."""
        if number & (number - 1):
            return
        now = _Sample(loops.read_moment(sys._getframe()), state.counters.steps, number)
        first = self._first = self._first or now
        if (steps := now.steps - first.steps) <= 0:
            return
        by_episodes = any(loop.resets_env for loop in now.moment.loops)
        chores = dict(self._restarting)
        for place, chore in now.moment.chores.items():
            rise = chore.counter - first.moment.chores.get(place, chore).counter
            # A counter that follows episodes rises irregularly, or with cycles of irregular length.
            is_regular = rise == steps or (rise % (number - first.number) == 0 and not by_episodes)
            if rise > 0 and is_regular and place not in chores:
                needs_hit = chore.needs_hit and rise == steps
                chores[place] = (
                    chore.every * steps / rise,
                    needs_hit,
                    chore.is_each_step,
                    chore.also_learns,
                )
                if chore.starts_again:  # a later moment may come after that
                    self._restarting[place] = chores[place]
        length = loops.run_length(first.moment.loops, now.moment.loops, steps, self._envs)
        note(
            "loops",
            length=None if length == math.inf else length,
            counts_episodes=any(lp.resets_env and lp.counts_passes for lp in now.moment.loops),
            is_endless=length == math.inf,
            chores=chores,
            stage_steps=loops.stage_length(first.moment.loops, now.moment.loops, steps),
            episode_limit=loops.episode_limit(now.moment.loops),
        )


def _is_true(flag: Any) -> bool:
    return bool(flag.any() if hasattr(flag, "any") else flag)
