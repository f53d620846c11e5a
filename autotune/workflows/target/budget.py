"""How much of the budget the runs after tuning need, and how long each of them may take."""

import math
from functools import cached_property

from autotune.workflows.target.curves import trained_sec
from autotune.workflows.target.history import History

# All shares are of the budget. What is not planned is slack for runs that take longer.
_PLANNED_SHARE = 0.97
_BASELINE_TEST_SHARE, _FINALIST_TEST_SHARE, _MOST_TEST_SHARE = 0.15, 0.13, 0.38
# Until a config is worth testing, tuning goes on down to this share.
_LEAST_RESERVE_SHARE = 0.25
# These are multiples of the baseline's time.
_WORTH_TESTING, _PROVABLE_SHARE, _AMPLE_BUDGET = 0.8, 0.55, 25

# The pilot, and so each run past the target, lasts this many times the baseline's time to it, as
# far as this share allows.
PILOT_PAST_TARGET, _LONG_RUN_SHARE = 2.0, 0.1
# Only a pilot that went on for this many times its time can show that another config levels off.
_TELLING_PILOT = 1.25
# The least length of a run past the target, and a length that can show a collapse, in multiples of
# the config's own time to the target.
_LEAST_PAST_TARGET, _COLLAPSE_PAST_TARGET = 1.5, 3.0

# With 3 runs of each, the weakest proof that there is has a chance of 5% by luck.
LEAST_SEEDS = 3
# Where whole runs of the baseline cost too much, each gets at least this many times the finalist's
# time. That can prove the finalist sooner, though not by how much.
_LEAST_LEAD = 2.0
_LEAST_CAP = 1.3  # of any run in the test, in multiples of the finalist's time
_WHOLE_RUN_SHARE = 0.6  # if this much of the baseline's runs is affordable, they run to the end
_LUCK = 1.15  # a leader's runs so far were partly lucky, so its next take this many times as long


class Budget:
    """``own_sec`` is always a config's time to the target."""

    def __init__(self, history: History, nodes: int) -> None:
        self._history, self._nodes, self.total_sec = history, nodes, history.budget_sec
        self.left_sec = _PLANNED_SHARE * self.total_sec - history.spent_sec - history.closing_sec
        self.slack_sec = (1 - _PLANNED_SHARE) * self.total_sec
        self.longest_run_sec = round(_LONG_RUN_SHARE * self.total_sec, 3)

    @property
    def provable_sec(self) -> float:
        """The longest time worth finding. A small budget affords too few seeds for a small gain."""
        baseline_sec = self._history.baseline_sec
        share = self.total_sec * self._nodes / (_AMPLE_BUDGET * baseline_sec)
        return baseline_sec * max(share, _PROVABLE_SHARE)

    def spare_sec(self, own_sec: float | None, is_checked: bool) -> float:
        """What is left for tuning. ``is_checked`` says that the leader has run past the target."""
        least_sec = self.left_sec - _LEAST_RESERVE_SHARE * self.total_sec
        if own_sec is None or self.long_run_sec(own_sec) is None:
            return least_sec
        seeds = self._wanted_seeds(_LUCK * own_sec)
        baseline_seeds = self.baseline_seeds - len(self._history.baseline_tests)
        test_sec = self._test_sec(_LUCK * own_sec, seeds, baseline_seeds)
        is_dear = test_sec > _MOST_TEST_SHARE * self.total_sec
        if is_dear and own_sec > _WORTH_TESTING * self._history.baseline_sec:
            return least_sec
        long_sec = 0.0 if is_checked else self._wanted_long_sec(own_sec) + self._history.startup_sec
        return self.left_sec - min(test_sec, _MOST_TEST_SHARE * self.total_sec) - long_sec

    def long_run_sec(self, own_sec: float) -> float | None:
        """The length of a run past the target. None if the least test could not follow one."""
        pair_sec = (_LUCK + _LEAST_CAP) * own_sec + 2 * self._history.startup_sec
        least_test_sec = LEAST_SEEDS * pair_sec / self._nodes
        seconds = min(self._wanted_long_sec(own_sec), self._most_sec - least_test_sec)
        return seconds if seconds >= _LEAST_PAST_TARGET * own_sec else None

    @cached_property
    def baseline_seeds(self) -> int:
        history, seeds = self._history, self._history.experiment.request.verify.seeds
        each_sec = history.baseline_sec + history.startup_sec
        affordable = int(_BASELINE_TEST_SHARE * self.total_sec * self._nodes / each_sec)
        return max(min(seeds, affordable), LEAST_SEEDS)

    def finalist_seeds(self, own_sec: float) -> int:
        """As many as fit in what tuning left. It never depends on how the test goes."""
        history, last = self._history, self._history.last_tuning
        assert last
        room_sec = self.total_sec - last.spent_sec - last.wall_sec - history.closing_sec
        owed = self.baseline_seeds - sum(run.round < last.round for run in history.baseline_tests)
        counts = range(self._most_seeds, LEAST_SEEDS, -1)
        fitting = (n for n in counts if self._test_sec(_LUCK * own_sec, n, owed) <= room_sec)
        return next(fitting, LEAST_SEEDS)

    def affordable_seeds(
        self, seeds: int, own_sec: float, begun: tuple[int, int]
    ) -> tuple[int, int]:
        """The finalist's seeds and the baseline's: as planned, or fewer if the test runs late.

        ``begun`` counts the runs of each that have begun.
        """
        history, theirs = self._history, self.baseline_seeds
        least_own, least_theirs = (max(count, LEAST_SEEDS) for count in begun)
        seen = [history.baseline_sec, *(run.learning.seconds for run in history.baseline_tests)]
        theirs_sec = min(max(seen), _LEAST_LEAD * own_sec) + history.startup_sec

        def is_affordable() -> bool:
            total_sec = max(seeds - begun[0], 0) * (own_sec + history.startup_sec)
            total_sec += max(theirs - begun[1], 0) * theirs_sec
            return total_sec / self._nodes <= self._most_sec + history.startup_sec

        while not is_affordable() and (seeds > least_own or theirs > least_theirs):
            if theirs > least_theirs and (theirs >= seeds or seeds <= least_own):
                theirs -= 1
            else:
                seeds -= 1
        return seeds, theirs

    def finalist_limit_sec(self, own_sec: float) -> float | None:
        """By the time of the baseline's slowest run, a run has lost to them all."""
        history = self._history
        seen = [run.learning.seconds for run in history.baseline_tests]
        slowest_sec = max(seen, default=min(history.baseline_sec, 2 * _LEAST_LEAD * own_sec))
        limit_sec = min(max(1.2 * slowest_sec, 2.5 * own_sec), self._most_sec)
        return limit_sec if limit_sec >= _LEAST_CAP * own_sec else None

    def baseline_limit_sec(self, to_go: int, owed_sec: float) -> float:
        """A run that is cut short still shows that the baseline takes longer than that."""
        history, turns = self._history, math.ceil(to_go / self._nodes)
        room_sec = self._most_sec - owed_sec - (turns - 1) * history.startup_sec
        # Runs that end before their limit leave time to the next, so each may take more.
        usual_sec = min(history.baseline_sec, room_sec / turns)
        return min(3 * history.baseline_sec, room_sec - (turns - 1) * usual_sec)

    @property
    def _most_sec(self) -> float:
        """The longest that a run may now train, and keep within a little over the budget."""
        return self.left_sec + 1.5 * self.slack_sec - self._history.startup_sec

    @property
    def _most_seeds(self) -> int:
        """The finalist has more than the baseline, so that one bad seed decides nothing."""
        seeds = max(self._history.experiment.request.verify.seeds, LEAST_SEEDS)
        return 2 * seeds - self.baseline_seeds + 1

    def _wanted_seeds(self, own_sec: float) -> int:
        each_sec = own_sec + self._history.startup_sec
        affordable = int(_FINALIST_TEST_SHARE * self.total_sec * self._nodes / each_sec)
        return min(self._most_seeds, max(affordable, LEAST_SEEDS + 1))

    def _test_sec(self, own_sec: float, seeds: int, baseline_seeds: int) -> float:
        history = self._history
        share_sec = _BASELINE_TEST_SHARE * self.total_sec * self._nodes / self.baseline_seeds
        each_sec = min(history.baseline_sec, max(share_sec, _LEAST_LEAD * own_sec))
        if share_sec > _WHOLE_RUN_SHARE * history.baseline_sec:
            each_sec = history.baseline_sec
        total_sec = seeds * (own_sec + history.startup_sec)
        if baseline_seeds <= 0:
            return total_sec / self._nodes
        total_sec += baseline_seeds * (each_sec + history.startup_sec)
        return max(total_sec / self._nodes, 1.3 * each_sec)

    def _wanted_long_sec(self, own_sec: float) -> float:
        history = self._history
        assert history.pilot
        seconds = trained_sec(history.pilot.learning)
        if seconds < _TELLING_PILOT * history.baseline_sec:
            seconds = _COLLAPSE_PAST_TARGET * own_sec
        return max(min(seconds, self.longest_run_sec), _LEAST_PAST_TARGET * own_sec)
