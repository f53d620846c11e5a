"""The ``Meter``: how a trainer says what it has done, and learns when to stop."""

from __future__ import annotations

import math
import os
from contextlib import AbstractContextManager, nullcontext
from threading import get_ident
from time import perf_counter
from typing import Any

from .channel import trial_counters
from .counters import EVALUATION, PHASES, Counters
from .episodes import FollowedEnvs
from .protocol import TRIAL_VARIABLE, TrialContext
from .step_limit import StepLimit, shared_counters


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
