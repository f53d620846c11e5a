"""The race: the trials that may be the best are run again, until the choice hardly matters."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import chdtri

from autotune.analysis.trials import Trial
from autotune.stats.intervals import expected_excess, pooled_squares

# The deviation of the log score between runs of one config, until repeats have shown it.
_ASSUMED_NOISE, _LEAST_FREEDOM = 0.15, 3
# The noise is taken at an upper bound, which it exceeds with this chance. Otherwise a few runs that
# happen to agree would end the race.
_NOISE_TAIL = 0.2
# A rival that is better by less than this is as good as the leader.
_INDIFFERENCE = 0.03
# The race ends when the expected loss beyond that margin is below this share of the score.
_BEARABLE_LOSS = 0.005
# A race has at most this many runs for each trial, and this many in all, if trials are cheap.
_RUNS_PER_TRIAL, _MOST_RUNS = 2, 30
# One lucky run can make a trial look unbeatable, so the leader has this many before it is believed.
_LEADER_RUNS = 3


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """The eligible trials by score less one standard error, so that one lucky run does not lead."""
    noise = _noise(trials)

    def lower_bound(trial: Trial) -> float:
        return _level(trial) - noise / math.sqrt(len(trial.explored) or 1)

    return sorted((trial for trial in trials if trial.eligible), key=lower_bound, reverse=True)


def leader_is_known(trials: Sequence[Trial]) -> bool:
    return all(len(trial.explored) >= _LEADER_RUNS for trial in ranked(trials)[:1])


def most_race_runs(trial_count: int, cost: float) -> int:
    return round(min(_RUNS_PER_TRIAL * trial_count, _MOST_RUNS) / cost)


def next_to_race(trials: Sequence[Trial], under_way: Mapping[int, int]) -> Trial | None:
    """The trial whose next run tells most. ``under_way`` counts runs by their trial's number."""
    pool = ranked(trials)
    if sum(not trial.is_baseline for trial in pool) < 2:
        return None  # a single rival is compared with the baseline in confirmation
    levels, noise = np.array([_level(trial) for trial in pool]), _noise(trials)
    runs = np.array([max(len(t.explored), 1) + under_way.get(t.number, 0) for t in pool])
    if runs[0] < _LEADER_RUNS:
        return pool[0]
    deviations = noise * np.sqrt(1 / runs[1:] + 1 / runs[0])
    losses = expected_excess(levels[1:] - levels[0] - _INDIFFERENCE, deviations)
    if losses.sum() < _BEARABLE_LOSS:
        return None
    rival = 1 + int(np.argmax(losses / runs[1:]))  # a rival with few runs gains most
    return pool[0 if runs[0] <= runs[rival] else rival]


def _level(trial: Trial) -> float:
    return math.log(trial.explored_score)


def _noise(trials: Sequence[Trial]) -> float:
    squares, freedom = pooled_squares(
        [math.log(trial.objective.score(run.metrics)) for run in trial.explored] for trial in trials
    )
    if freedom < _LEAST_FREEDOM:
        return _ASSUMED_NOISE
    return math.sqrt(squares / chdtri(freedom, 1 - _NOISE_TAIL))
