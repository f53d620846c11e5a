"""Chooses the episodes over which a return is smoothed, so that the number of envs cannot tilt it.

Of many episodes that start together the shortest end first, so the last few to end are no fair
sample. Where each episode's env is known, ``StartOrder`` removes that bias. Where it is not,
``UnknownEnvs`` leaves out the first episodes, and averages enough for the bias to be small.
"""

from __future__ import annotations

import math
import zlib
from collections import deque
from threading import get_ident
from typing import Dict, List

# Of a larger vector env, only about this many rows are followed. More would add little precision,
# and the wait for the longest of their episodes would grow.
_FOLLOWED_ROWS = 128
# An episode holds the others back until each env has finished this many, since it may never end.
PATIENCE_EPISODES = 30

# Where episodes cannot be put in order, the first mean waits until each env has finished about
# this many. It covers the later half of them, and so does each mean after it.
_EPISODES_PER_ENV = 4
# If the number of envs is unknown too, it waits for this many times the steps to the first end.
_FIRST_ENDS = 12
# Whether there are many envs is judged from this many episodes, which ended in this many reports.
_EVIDENCE_EPISODES, _EVIDENCE_REPORTS = 20, 4
# In one env, the first episode takes about as many steps as lie between later ends. In many, the
# first end takes all of them a whole episode, and the next ends follow closely.
_WAVE_RATIO = 5
# Returns that change by this many standard errors, and by this share of their deviation, may come
# from episodes that end in order of length.
_CHANGE_ERRORS, _CHANGE_DEVIATIONS = 3, 0.2
# To take a report of up to this many steps for as many envs costs little, if that is wrong.
_SMALL_REPORT = 32
_RECHECK_GROWTH = 1.25
_FINGERPRINT_CHANGES = 16


class _Episode:
    __slots__ = ("is_over", "is_queued", "value")

    def __init__(self) -> None:
        self.is_over, self.is_queued, self.value = False, True, math.nan


class StartOrder:
    """Adds up returns in the order in which their episodes started.

    An episode's place in that order does not depend on its length, so any stretch of it is a fair
    sample, as from one env. The price is a delay of one long episode. The caller holds a lock.
    """

    def __init__(self) -> None:
        self.episodes, self.return_sum = 0, 0.0
        self.most_envs = self._under_way = 0
        self._queue: deque[_Episode] = deque()

    def start(self) -> _Episode:
        self._queue.append(episode := _Episode())
        self._under_way += 1
        self.most_envs = max(self.most_envs, self._under_way)
        return episode

    def end(self, episode: _Episode, value: float) -> None:
        self.abandon(episode)
        episode.value = value
        if not episode.is_queued:
            self._add(value)
        queue = self._queue
        while queue and (queue[0].is_over or len(queue) > PATIENCE_EPISODES * self.most_envs):
            first = queue.popleft()
            first.is_queued = False
            self._add(first.value)

    def abandon(self, episode: _Episode) -> None:
        episode.is_over = True
        self._under_way -= 1

    def _add(self, value: float) -> None:
        if math.isfinite(value):
            self.episodes += 1
            self.return_sum += value


class FollowedEnvs:
    """The episodes under way in one vector env, which all start now."""

    def __init__(self, order: StartOrder, count: int) -> None:
        self._order = order
        # The stride is odd, so as not to pick one task from envs that take turns at a few.
        rows = range(0, count, count // _FOLLOWED_ROWS | 1)
        self._under_way = {row: order.start() for row in rows}

    def end(self, row: int, episode_return: float) -> None:
        """Ends this row's episode, and starts its next."""
        if row in self._under_way:
            self._order.end(self._under_way[row], episode_return)
            self._under_way[row] = self._order.start()

    def __del__(self) -> None:
        for episode in self._under_way.values():
            self._order.abandon(episode)


class UnknownEnvs:
    """Infers from a run's first episodes whether many envs play side by side, and waits if so.

    The size of a report of steps is the number of envs in most trainers. Some report each env's
    step, or a whole rollout, so that size is believed only if the episodes bear it out.
    """

    def __init__(self) -> None:
        self.reports = 0  # how often steps have been reported
        self._returns: list[float] = []  # until it has settled
        self._end_steps: list[int] = []  # the steps so far at each report with an end
        self._reports_to_first = self._size = 0
        self._has_many: bool | None = None
        self._enough_episodes = self._enough_steps = math.inf
        self._left_out: tuple[int, float] | None = None  # the count and sum, once it has settled

    def smoothing(self, episodes: int, return_sum: float) -> tuple[int, int, float, int]:
        """As in a Reading, given the totals."""
        if self._left_out is not None:
            count, total = self._left_out
            return int(bool(self._has_many)), episodes - count, return_sum - total, count
        if self._has_many:
            return 1, 0, 0.0, 0
        return 0, episodes, return_sum, _EPISODES_PER_ENV * self._size if self._size > 1 else 1

    def add(self, episode_return: float, steps: int, updates: int) -> None:
        """``steps`` and ``updates`` are the totals so far."""
        if self._left_out is not None:
            return
        returns = self._returns
        returns.append(episode_return)
        if self._has_many is None:
            self._weigh_evidence(steps, updates)
        if self._has_many is False:
            self._settle(0)
        elif len(returns) >= self._enough_episodes or steps >= self._enough_steps:
            half = len(returns) // 2
            if _falls(returns[half // 2 : half], returns[half:]):
                self._enough_episodes, self._enough_steps = _RECHECK_GROWTH * len(returns), math.inf
            else:
                self._settle(half)

    def _settle(self, left_out: int) -> None:
        self._left_out = left_out, sum(self._returns[:left_out])
        self._returns = []

    def _weigh_evidence(self, steps: int, updates: int) -> None:
        returns, ends = self._returns, self._end_steps
        self._size = round(steps / max(self.reports, 1))
        self._reports_to_first = self._reports_to_first or self.reports
        if steps not in ends[-1:]:
            ends.append(steps)
        is_whole_wave = len(returns) >= _EPISODES_PER_ENV * self._size
        if len(returns) < _EVIDENCE_EPISODES or not (
            len(ends) >= _EVIDENCE_REPORTS or is_whole_wave
        ):
            return
        half, is_late = len(returns) // 2, self._reports_to_first > _EVIDENCE_REPORTS
        is_wave = is_late and ends[0] > _WAVE_RATIO * (steps - ends[0]) / len(returns)
        # A trainer that reports whole rollouts makes an update after each.
        may_be_rollouts = updates >= self.reports / 2
        earlier, later = returns[:half], returns[half:]
        fits_size = is_late or self._size <= _SMALL_REPORT or _falls(later, earlier)
        # Envs that start together never end their episodes one by one at even intervals.
        gaps = [end - start for start, end in zip([0, *ends], ends)]
        is_even = len(ends) == len(returns) and max(gaps) < 2 * min(gaps)
        reports_envs = self._size > 1 and fits_size and not may_be_rollouts and not is_even
        self._has_many = is_wave or reports_envs or _falls(earlier, later)
        if not self._has_many:
            return
        if self._size > 1:
            self._enough_episodes = _EPISODES_PER_ENV * self._size
        if self._size <= 1 or (is_wave and may_be_rollouts):
            self._enough_steps = _FIRST_ENDS * ends[0]


def _falls(earlier: list[float], later: list[float]) -> bool:
    (before, one), (after, other) = _mean_and_variance(earlier), _mean_and_variance(later)
    error = math.sqrt(one / len(earlier) + other / len(later))
    least = max(_CHANGE_ERRORS * error, _CHANGE_DEVIATIONS * math.sqrt(other))
    return before - after > least and not math.isclose(before, after)


def _mean_and_variance(values: list[float]) -> tuple[float, float]:
    mean = sum(values) / len(values)
    return mean, sum((value - mean) * (value - mean) for value in values) / len(values)


class ReturnChecks:
    """What the returns show besides their mean: whether they are numbers, and which seed ran."""

    def __init__(self) -> None:
        self.not_finite = 0  # in a row, up to the latest
        self._episodes = self._changes = self._checksum = 0
        self._last = math.nan

    @property
    def fingerprint(self) -> int:
        """It is 0 until the return has changed often enough that no two seeds would agree."""
        return self._checksum if self._changes >= _FINGERPRINT_CHANGES else 0

    def add(self, episode_return: float) -> None:
        if not math.isfinite(episode_return):
            self.not_finite += 1
            return
        self.not_finite = 0
        if self._changes < _FINGERPRINT_CHANGES:
            self._episodes += 1
            if episode_return != self._last:
                self._changes, self._last = self._changes + 1, episode_return
                entry = f"{self._episodes} {episode_return}".encode()
                self._checksum = zlib.crc32(entry, self._checksum)


# Collects the returns of an evaluation's episodes, and gives their mean once it is over.

_Rows = Dict[int, List[float]]  # the returns of each row of a vector env


class Evaluations:
    """Each thread has its own evaluation under way. The caller holds a lock."""

    def __init__(self) -> None:
        self.latest = (0, 0, 0.0, 0.0)  # as in a Reading
        # By thread, and then by the probe's rollout and env.
        self._under_way: dict[int, dict[tuple[object, int], _Rows]] = {}

    @property
    def episodes_so_far(self) -> int:
        envs = self._under_way.get(get_ident(), {})
        return sum(len(returns) for rows in envs.values() for returns in rows.values())

    def add(
        self, episode_return: float, rollout: object = None, env: int = 0, row: int = 0
    ) -> None:
        """Give the ``row`` of a vector env whose rows all play on until the evaluation ends."""
        if math.isfinite(episode_return):
            rows = self._under_way.setdefault(get_ident(), {}).setdefault((rollout, env), {})
            rows.setdefault(row, []).append(episode_return)

    def discard(self, rollout: object = None) -> None:
        envs = self._under_way.get(get_ident(), {})
        for key in [key for key in envs if key[0] is rollout]:
            del envs[key]

    def finish(self) -> bool:
        """True if this thread had an evaluation with an episode in it."""
        envs = self._under_way.pop(get_ident(), None)
        if not envs:
            return False
        returns = [value for rows in envs.values() for value in _as_many_of_each(rows)]
        count = len(returns)
        mean = sum(returns) / count
        squares = sum((value - mean) * (value - mean) for value in returns)
        error = math.sqrt(squares / max(count - 1, 1) / count)
        if not math.isfinite(mean + error):
            return False
        self.latest = self.latest[0] + 1, count, mean, error
        return True


def _as_many_of_each(rows: _Rows) -> list[float]:
    """A row with short episodes fits in more of them, which would tilt the mean."""
    count = min(map(len, rows.values()))
    return [value for returns in rows.values() for value in returns[:count]]
