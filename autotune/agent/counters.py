"""One process's running totals of steps, updates and episodes, and when they are published."""

from __future__ import annotations

import math
import multiprocessing.util
import os
import threading
import weakref
from collections.abc import Callable
from threading import get_ident
from typing import Protocol

from .clock import shared_time
from .episodes import Evaluations, ReturnChecks, StartOrder, UnknownEnvs

EVALUATION = "evaluation"
TRAINING_PHASES = ("env", "inference", "replay", "learn")
PHASES = (*TRAINING_PHASES, EVALUATION)

# Publishing costs about 0.1 ms, so these intervals keep it to a few thousandths of the time.
TICK_INTERVAL_SEC = 0.05
# Cycle boundaries are published at multiples of this after the first update. It is just over 1/24
# s, so that one comes right after times such as 0.5 s and 2 s, and a trial need not wait.
BOUNDARY_INTERVAL_SEC = 0.0418


class Sink(Protocol):
    """Receives the totals, and says when the run is over."""

    def publish(self, counters: Counters, now: float, mark: bool) -> None: ...

    def is_over(self, counters: Counters, now: float) -> bool: ...

    def before_fork(self) -> None: ...

    def after_fork(self) -> None: ...


class Counters:
    """Thread-safe totals. A forked child starts again from zero, so that totals add up.

    The first step after an update is a *cycle boundary*: the same point of the collect-and-update
    cycle each time. Rates are measured between readings that are marked as such.
    """

    def __init__(self, sink: Sink, clock: Callable[[], float] = shared_time) -> None:
        self.sink = sink
        self.clock = clock
        self._reset()
        live.add(self)

    def _reset(self) -> None:
        self.steps = self.updates = self.samples = self.episodes = 0
        self.cycles = 0  # the number of cycle boundaries, of which only some are published
        self.return_sum = 0.0
        self.evaluation_steps = 0
        self.compile_sec = 0.0
        self.evaluations = Evaluations()
        self.evaluating_threads: set[int] = set()  # those inside meter.phase("evaluation")
        self.revisions = 0  # how often the probe has moved work between training and evaluation
        self.start_order, self.unknown_envs = StartOrder(), UnknownEnvs()
        self.return_checks = ReturnChecks()
        self.return_series = 0  # changes when the returns so far prove not to be training's
        self.phase_sec = dict.fromkeys(PHASES, 0.0)
        # In a diagnosis: the actions chosen, how many of them ran a network, and their seconds.
        self.acts = [0, 0, 0.0]
        self.lags = [0, 0.0]  # the number of updates that gave a policy lag, and the lags' sum
        # The threads that were seen to count, at the moments of publishing.
        self.stepping_threads: set[int] = set()
        self.updating_threads: set[int] = set()
        self.lock = threading.RLock()
        self._updated = self._flushes_at_exit = self._published_evaluating = False
        self._next_mark = self._next_tick = self._first_update = float("-inf")

    def add_steps(self, count: int) -> None:
        with self.lock:
            self.steps += count
            now = self.clock()
            mark = False
            if self._updated:
                self.cycles += 1
                mark, self._updated = now >= self._next_mark, False
            if mark or now >= self._next_tick:
                self.stepping_threads.add(get_ident())
                self._publish(now, mark)

    def add_evaluation_steps(self, count: int) -> None:
        with self.lock:
            self.evaluation_steps += count
            if (now := self.clock()) >= self._next_tick:
                self._publish(now, False)

    def begin_evaluation(self) -> None:
        """The tuner is told at once, since nothing else may be published until it ends."""
        with self.lock:
            self.evaluating_threads.add(get_ident())
            if not self._published_evaluating:
                self._publish(self.clock(), False)

    def end_evaluation(self, seconds: float) -> None:
        with self.lock:
            self.evaluating_threads.discard(get_ident())
            self.phase_sec[EVALUATION] += seconds
            has_mean = self.evaluations.finish()
            if has_mean or seconds >= TICK_INTERVAL_SEC or self.clock() >= self._next_tick:
                self._publish(self.clock(), False)

    def finish_evaluation(self) -> None:
        """Publishes the mean return of this thread's evaluation, if it had one under way."""
        with self.lock:
            if self.evaluations.finish():
                self._publish(self.clock(), False)

    def revise(self) -> None:
        """Says that the totals have been corrected, so that no rate is taken across this moment."""
        with self.lock:
            self.revisions += 1
            self.restart_returns()
            self._publish(self.clock(), False)

    def restart_returns(self) -> None:
        self.start_order = StartOrder()
        self.return_series += 1

    def add_update(self, samples: int, count: int = 1) -> None:
        """``samples`` are those of all ``count`` updates together."""
        with self.lock:
            self.updates += count
            self.samples += samples
            self._updated = True
            self.updating_threads.add(get_ident())
            now = self.clock()
            if self.updates == count:
                self._first_update = self._next_tick = now
            if now >= self._next_tick:
                self._publish(now, False)

    def add_lag(self, updates: float) -> None:
        with self.lock:
            self.lags[0] += 1
            self.lags[1] += updates

    def add_samples(self, samples: int) -> None:
        """Adds samples to the update that was just counted."""
        with self.lock:
            self.samples += samples

    def add_episode(self, episode_return: float) -> None:
        self.return_checks.add(episode_return)
        if math.isfinite(episode_return):  # one NaN would spoil the sum for good
            with self.lock:
                self.episodes += 1
                self.return_sum += episode_return

    def smoothing(self) -> tuple[int, int, float, int]:
        """As in a Reading."""
        order = self.start_order
        if order.most_envs or self.return_series:
            return self.return_series, order.episodes, order.return_sum, order.most_envs
        return self.unknown_envs.smoothing(self.episodes, self.return_sum)

    def flush(self) -> None:
        """What is still unpublished was counted before the next tick, and is dated no later.

        So the time that a finished trainer takes to save and exit is not taken for training.
        """
        with self.lock:
            now = self.clock()
            self._publish(min(now, self._next_tick) if self.steps else now, False)

    def _publish(self, now: float, mark: bool) -> None:
        self._next_tick = now + TICK_INTERVAL_SEC
        self._published_evaluating = bool(self.evaluating_threads)
        if mark:
            late_sec = (now - self._first_update) % BOUNDARY_INTERVAL_SEC
            self._next_mark = now - late_sec + BOUNDARY_INTERVAL_SEC
        if not self._flushes_at_exit:
            # Workers of multiprocessing skip atexit, but they do run its own finalizers.
            self._flushes_at_exit = True
            multiprocessing.util.Finalize(self, _flush, (weakref.ref(self),), exitpriority=0)
        self.sink.publish(self, now, mark)


def _flush(reference: weakref.ref[Counters]) -> None:
    counters = reference()
    if counters is not None:
        with counters.lock:
            counters.evaluations.finish()  # a script may end with one
        counters.flush()


live: weakref.WeakSet[Counters] = weakref.WeakSet()


def _before_fork() -> None:
    for counters in list(live):
        counters.sink.before_fork()


def _after_fork() -> None:
    for counters in list(live):
        counters._reset()
        counters.sink.after_fork()


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
