"""Which of the trials that look fastest is the fastest: they run again until it hardly matters."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import chdtri

from autotune.analysis.statistics import expected_excess, pooled_squares
from autotune.analysis.trials import Trial
from autotune.records import RATE

# The deviation of the log rate between runs of one config, until repeats have shown it.
_ASSUMED_NOISE, _LEAST_FREEDOM = 0.15, 3
# The noise is taken at a bound that it exceeds this seldom, or a few like runs would end the race.
_NOISE_TAIL = 0.2
# A rival that is faster by less than this is as good as the leader.
_INDIFFERENCE = 0.02
# The race ends when the speed that is expected to be lost beyond that is below this share.
_BEARABLE_LOSS = 0.002


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """The eligible, by speed less a standard error, so that one lucky run does not lead."""
    noise = _noise(trials)

    def assured(trial: Trial) -> float:
        return _level(trial) - noise / math.sqrt(len(trial.explored) or 1)

    return sorted((trial for trial in trials if trial.eligible), key=assured, reverse=True)


def next_entrant(trials: Sequence[Trial], under_way: Mapping[int, int]) -> Trial | None:
    """The trial whose next run tells most. ``under_way`` counts runs by their trial's number."""
    pool = ranked(trials)
    if sum(not trial.is_baseline for trial in pool) < 2:
        return None  # confirmation tells one rival from the baseline
    levels = np.array([_level(trial) for trial in pool])
    runs = np.array([max(len(t.explored), 1) + under_way.get(t.number, 0) for t in pool])
    deviations = _noise(trials) * np.sqrt(1 / runs[1:] + 1 / runs[0])
    losses = expected_excess(levels[1:] - levels[0] - _INDIFFERENCE, deviations)
    if losses.sum() < _BEARABLE_LOSS:
        return None
    rival = 1 + int(np.argmax(losses / runs[1:]))  # one more run tells most of a rival with few
    return pool[0 if runs[0] <= runs[rival] else rival]


def _level(trial: Trial) -> float:
    return math.log(trial.looked[RATE])


def _noise(trials: Sequence[Trial]) -> float:
    squares, freedom = pooled_squares(
        [math.log(run.metrics[RATE]) for run in trial.explored] for trial in trials
    )
    if freedom < _LEAST_FREEDOM:
        return _ASSUMED_NOISE
    return math.sqrt(squares / chdtri(freedom, 1 - _NOISE_TAIL))
