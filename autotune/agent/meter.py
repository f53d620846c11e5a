"""The ``Meter``: how a trainer says what it has done, and learns when to stop."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import math
import os
import tempfile
import weakref
from contextlib import AbstractContextManager, nullcontext
from threading import get_ident
from time import perf_counter
from typing import Any

from .channel import trial_counters
from .counters import EVALUATION, PHASES, TICK_INTERVAL_SEC, Counters
from .episodes import FollowedEnvs
from .protocol import TRIAL_VARIABLE, TrialContext


class Meter:
    """Counts a trainer's work. Safe to use from threads and to pass to child processes.

    For a real run, make one yourself: ``running`` then turns false after ``steps`` env steps, or
    never. Inside a trial, every meter reports to the search, which also sets the seed and the end.

    Attributes:
        seed: the run's seed.
        speed_trial: true where only speed is measured, so that the trainer can jump to its late
            regime, such as its final epsilon and a filled buffer.
    """

    def __init__(self, steps: int | None = None, seed: int = 0) -> None:
        self.seed = seed
        self.speed_trial = False
        self._trial_folder: str | None = None
        if TRIAL_VARIABLE in os.environ:
            trial = TrialContext.current()
            self.seed, self.speed_trial = trial.seed, trial.speed_trial
            self._trial_folder = trial.folder
            self._counters = trial_counters(trial.folder)
        else:
            self._counters = Counters(StepLimit(None if steps is None else _count(steps, "Meter")))

    @property
    def running(self) -> bool:
        """False once the trainer should return."""
        counters = self._counters
        return not counters.sink.is_over(counters, counters.clock())

    def step(self, steps: int = 1) -> None:
        """Count env steps just taken, over all envs."""
        count = steps if type(steps) is int and steps > 0 else _count(steps, "meter.step")
        counters = self._counters
        if counters.evaluating_threads and _is_evaluating(counters):
            counters.add_evaluation_steps(count)
        elif count:
            counters.unknown_envs.reports += 1
            counters.add_steps(count)

    def update(self, samples: int, *, policy_lag: float | None = None) -> None:
        """Count one gradient update on this many samples. A rank gives its own share.

        ``policy_lag`` is how many updates old the policy that played them is, in the mean.
        """
        count = _count(samples, "meter.update")
        if policy_lag is not None:
            lag = float(policy_lag)
            if not 0 <= lag < math.inf:
                raise ValueError(f"meter.update takes a policy_lag of 0 or more, not {lag!r}")
            self._counters.add_lag(lag)
        self._counters.add_update(count)

    def episode(self, episode_return: float) -> None:
        """Count a finished episode. Inside ``phase("evaluation")`` it is that evaluation's."""
        value, counters = float(episode_return), self._counters
        with counters.lock:
            if _is_evaluating(counters):
                counters.evaluations.add(value)
                return
            counters.add_episode(value)
            if math.isfinite(value):
                counters.unknown_envs.add(value, counters.steps, counters.updates)

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Time a block as ``env``, ``inference``, ``replay``, ``learn`` or ``evaluation``.

        An evaluation's time is left out of the rate, and its steps and episodes are not training.
        """
        if name not in PHASES:
            raise ValueError(f"meter.phase takes one of {', '.join(PHASES)}, not {name!r}")
        counters = self._counters
        if counters.evaluating_threads and _is_evaluating(counters):
            return nullcontext()
        if name == EVALUATION:
            return _Evaluation(counters)
        phase = _Phase()
        phase.totals, phase.name = counters.phase_sec, name
        return phase

    def __getstate__(self) -> dict[str, Any]:
        sink = self._counters.sink
        if isinstance(sink, StepLimit):
            shared = (sink.limit, sink.share())
            self._counters.flush()
            return {**vars(self), "_counters": shared}
        return {**vars(self), "_counters": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        folder = self._trial_folder
        self._counters = trial_counters(folder) if folder else shared_counters(*state["_counters"])


class _Phase:
    """It has no __init__ and takes no lock, since a small trainer would notice their cost."""

    __slots__ = ("name", "start", "totals")
    name: str
    totals: dict[str, float]

    def __enter__(self) -> None:
        self.start = perf_counter()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        elapsed = perf_counter() - self.start
        self.totals[self.name] += elapsed


class _Evaluation:
    def __init__(self, counters: Counters) -> None:
        self._counters = counters

    def __enter__(self) -> None:
        counters = self._counters
        self._start, self._steps = counters.clock(), counters.steps
        counters.begin_evaluation()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        counters = self._counters
        if kind is not None:
            with counters.lock:
                counters.evaluations.discard()
        # If another thread went on taking steps, the evaluation cost the training no time.
        was_pause = counters.steps == self._steps
        counters.end_evaluation(counters.clock() - self._start if was_pause else 0.0)


class EpisodeReporter:
    """For autotune's own trainers and callbacks, which know in which env each episode ended.

    Make it as the envs take their first step, in the process that steps them.
    """

    def __init__(self, meter: Meter, envs: int) -> None:
        self._meter, self._lock = meter, meter._counters.lock
        with self._lock:
            self._followed = FollowedEnvs(meter._counters.start_order, envs)

    def episode(self, env: int, episode_return: float) -> None:
        self._meter.episode(episode_return)
        with self._lock:
            self._followed.end(env, float(episode_return))


def _is_evaluating(counters: Counters) -> bool:
    return get_ident() in counters.evaluating_threads


def _count(value: int, caller: str) -> int:
    count = int(value)  # also takes numpy and torch scalars
    if count < 0:
        raise ValueError(f"{caller} takes a count of 0 or more, not {value!r}")
    return count


# Ends a real run, outside any search, once its processes together have taken enough steps.


class StepLimit:
    """The limit is exact in one process. Several share a total in a file, which lags by a tick."""

    def __init__(self, limit: int | None, path: str | None = None) -> None:
        self.limit = limit
        self._path = path
        self._owner_left = False
        self._next_poll = float("-inf")
        self._shared_total = self._published = 0

    def share(self) -> str | None:
        """The file that holds the total, made when a second process first needs it."""
        if self._path is None and self.limit is not None:
            descriptor, self._path = tempfile.mkstemp(prefix="autotune-steps-")
            os.close(descriptor)
            weakref.finalize(self, _remove, self._path, os.getpid())
        return self._path

    def before_fork(self) -> None:
        self.share()

    def after_fork(self) -> None:
        self._published = 0

    def publish(self, counters: Counters, now: float, mark: bool) -> None:
        if self._path is None:
            return
        try:
            with open(self._path, "r+b", buffering=0) as file:
                fcntl.lockf(file, fcntl.LOCK_EX)
                total = int.from_bytes(file.read(8), "big") + counters.steps - self._published
                os.pwrite(file.fileno(), total.to_bytes(8, "big"), 0)
        except FileNotFoundError:
            self._owner_left = True
        else:
            self._shared_total, self._published = total, counters.steps

    def is_over(self, counters: Counters, now: float) -> bool:
        if self.limit is None:
            return False
        if self._path is not None and now >= self._next_poll:
            self._next_poll = now + TICK_INTERVAL_SEC
            counters.flush()
        with counters.lock:
            total = self._shared_total + counters.steps - self._published
            if total >= self.limit and counters.steps > self._published:
                counters.flush()  # so that the others stop too
        return self._owner_left or total >= self.limit


@functools.lru_cache(maxsize=None)
def shared_counters(limit: int | None, path: str | None) -> Counters:
    """The counters that this process uses for a meter that another process made."""
    return Counters(StepLimit(limit, path))


def _remove(path: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        with contextlib.suppress(OSError):
            os.unlink(path)
