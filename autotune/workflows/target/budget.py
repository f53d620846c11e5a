"""How much of the budget the runs after tuning need, and how long each of them may take."""

import math
from functools import cached_property
from statistics import fmean

from autotune.stats.time_ratio import tolerance
from autotune.workflows.target.curves import trained_sec
from autotune.workflows.target.history import History

# All shares are of the budget. What is not planned is slack for runs that take longer.
_PLANNED_SHARE = 0.97
_BASELINE_TEST_SHARE = 0.15
# The first tuning runs gain the most. After that many, a seed in the test is worth more than one in
# tuning, since an unproven gain is not recommended.
_FIRST_RUNS, _EARLY_TEST_SHARE, _LATE_TEST_SHARE = 3, 0.36, 0.48
# After this many for each knob, tuning gains little, and the test is to show the whole gain.
_ENOUGH_RUNS_PER_KNOB = 2.5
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
# Where whole runs of the baseline cost too much, each is planned at this many times the finalist's
# time. That can prove the finalist sooner, though not by how much.
_LEAST_LEAD = 3.3
_LEAST_CAP = 1.3  # of any run in the test, in multiples of the finalist's time
_WHOLE_RUNS_SHARE = 0.3  # if that pays for the fewest runs of the baseline, they run to the end
_LARGE_GAIN = 3.0  # times sooner, which the fewest runs of the baseline can prove
_LUCK = 1.15  # a leader's runs so far were partly lucky, so its next take this many times as long

Seeds = tuple[int, int]  # of the finalist and of the baseline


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

    @property
    def worth_testing_sec(self) -> float:
        return _WORTH_TESTING * self._history.baseline_sec

    def spare_sec(self, own_sec: float | None, is_checked: bool) -> float:
        """What is left for tuning. ``is_checked`` says that the leader has run past the target."""
        history, least_sec = self._history, self.left_sec - _LEAST_RESERVE_SHARE * self.total_sec
        if own_sec is None or not (is_checked or self.long_run_sec(own_sec)):
            return least_sec
        # A small gain needs many seeds of the baseline too.
        is_small = history.baseline_sec < _LARGE_GAIN * own_sec
        theirs = self._most_baseline_seeds if is_small else self.baseline_seeds
        begun = 0, len(history.baseline_tests)
        seeds = 2 * self._most_baseline_seeds + 1 - theirs, theirs
        tuned = sum(
            history.has_trained(m) and m.learning.goal.past_target == 1 for m in history.runs
        )
        is_tuned = tuned >= _ENOUGH_RUNS_PER_KNOB * (len(history.space.knobs) + 1)
        is_whole = is_tuned or not self.cuts_baseline_short
        test_sec = self._test_sec(_LUCK * own_sec, seeds, begun, is_whole)
        most_sec = (_EARLY_TEST_SHARE if tuned < _FIRST_RUNS else _LATE_TEST_SHARE) * self.total_sec
        if test_sec > most_sec and own_sec > self.worth_testing_sec:
            return least_sec
        long_sec = 0.0 if is_checked else self._wanted_long_sec(own_sec) + history.startup_sec
        return self.left_sec - min(test_sec, most_sec) - long_sec

    def long_run_sec(self, own_sec: float) -> float | None:
        """The length of a run past the target. None if the least test could not follow one."""
        pair_sec = (_LUCK + _LEAST_CAP) * own_sec + 2 * self._history.startup_sec
        least_test_sec = LEAST_SEEDS * pair_sec / self._nodes
        seconds = min(self._wanted_long_sec(own_sec), self._most_sec - least_test_sec)
        return seconds if seconds >= _LEAST_PAST_TARGET * own_sec else None

    @cached_property
    def baseline_seeds(self) -> int:
        """As many as the baseline is sure to get. They can run before the finalist is known."""
        history = self._history
        each_sec = history.baseline_sec + history.startup_sec
        affordable = int(_BASELINE_TEST_SHARE * self.total_sec * self._nodes / each_sec)
        return max(min(self._most_baseline_seeds, affordable), LEAST_SEEDS)

    @property
    def cuts_baseline_short(self) -> bool:
        """True if whole runs of the baseline may cost too much for the test."""
        whole_sec = LEAST_SEEDS * self._history.baseline_sec / self._nodes
        return whole_sec > _WHOLE_RUNS_SHARE * self.total_sec

    def test_seeds(self, own_sec: float, begun: Seeds) -> Seeds:
        """The size of the test that is likeliest to prove a gain, of those that the time allows.

        It depends on how long the runs take, and never on whether they have proved anything.
        """
        least_own, least_theirs = (max(count, LEAST_SEEDS) for count in begun)
        most = self._most_baseline_seeds
        sizes = [
            (own, theirs)
            for theirs in range(least_theirs, max(most, least_theirs) + 1)
            for own in range(least_own, max(2 * most + 1 - theirs, least_own) + 1)
            # The finalist's seeds come before whole runs of the baseline, and those before more.
            if self._test_sec(own_sec, (own, theirs), begun, theirs > LEAST_SEEDS) <= self._most_sec
        ]
        least = least_own, least_theirs
        return max(sizes, key=lambda size: (tolerance(*size), math.prod(size)), default=least)

    def finalist_limit_sec(self, own_sec: float, seeds: Seeds, begun: Seeds) -> float | None:
        """By the time of the baseline's slowest run, a run has lost to them all.

        One that is stuck is given up sooner, rather than take the time of the runs after it.
        """
        history = self._history
        seen = [run.learning.seconds for run in history.baseline_tests]
        slowest_sec = max(seen, default=min(history.baseline_sec, 1.2 * _LEAST_LEAD * own_sec))
        most_sec = self._most_sec + self.slack_sec
        owed_sec = self._test_sec(own_sec, seeds, (begun[0] + 1, begun[1]), is_whole=False)
        wanted_sec = min(1.2 * slowest_sec, most_sec - owed_sec)
        limit_sec = min(max(wanted_sec, 2.5 * own_sec), most_sec)
        return limit_sec if limit_sec >= _LEAST_CAP * own_sec else None

    def baseline_limit_sec(self, to_go: int, owed_sec: float, own_sec: float) -> float:
        """A run that is cut short still shows that the baseline takes longer than that."""
        history, turns = self._history, math.ceil(to_go / self._nodes)
        room_sec = self._most_sec - owed_sec - (turns - 1) * history.startup_sec
        if room_sec < turns * min(history.baseline_sec, _LEAST_LEAD * own_sec):
            room_sec += self.slack_sec
        # Runs that end before their limit leave time to the next, so each may take more.
        usual_sec = min(history.baseline_sec, room_sec / turns)
        return min(3 * history.baseline_sec, room_sec - (turns - 1) * usual_sec)

    @property
    def _most_sec(self) -> float:
        """The longest that a run may now train, and keep within a little over the budget."""
        return self.left_sec + 1.5 * self.slack_sec - self._history.startup_sec

    @property
    def _most_baseline_seeds(self) -> int:
        return max(self._history.experiment.request.verify.seeds, LEAST_SEEDS)

    def _test_sec(self, own_sec: float, seeds: Seeds, begun: Seeds, is_whole: bool) -> float:
        """The time for the runs that have not begun. With ``is_whole``, none is cut short."""
        history = self._history
        own, theirs = (max(count - done, 0) for count, done in zip(seeds, begun, strict=True))
        seen = [run.learning.seconds for run in history.baseline_tests]
        each_sec = max(history.baseline_sec, fmean(seen or [0.0]))
        if not is_whole:
            each_sec = min(each_sec, _LEAST_LEAD * own_sec)
        total_sec = own * own_sec + theirs * each_sec + (own + theirs) * history.startup_sec
        return max(total_sec / self._nodes, 1.3 * each_sec if theirs and self._nodes > 1 else 0.0)

    def _wanted_long_sec(self, own_sec: float) -> float:
        history = self._history
        assert history.pilot
        seconds = trained_sec(history.pilot.learning)
        if seconds < _TELLING_PILOT * history.baseline_sec:
            seconds = _COLLAPSE_PAST_TARGET * own_sec
        return max(min(seconds, self.longest_run_sec), _LEAST_PAST_TARGET * own_sec)
