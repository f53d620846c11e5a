"""How the budget is shared between tuning, the run past the target and the test."""

import math
from functools import cached_property

from autotune.tuning.target.history import LEAST_PAST_TARGET, History
from autotune.tuning.target.proof import (
    LEAST_CAP,
    LEAST_SEEDS,
    Proof,
    Seeds,
    most_baseline_seeds,
    new_rule,
)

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

# If the least test takes this share, a tuning run goes on to at most this multiple of its time.
_TIGHT_SHARE, _MOST_GOING_ON = 0.35, 2.2
_WHOLE_RUNS_SHARE = 0.3  # if that pays for the fewest runs of the baseline, they run to the end
_LEAST_TEST_MARGIN = 1.2  # times the least test, which is kept for a large gain whatever its share
_LUCK = 1.15  # a leader's runs so far were partly lucky, so its next take this many times as long


class Budget:
    """``own_sec`` is always a config's time to the target."""

    def __init__(self, history: History, nodes: int) -> None:
        self._history, self._nodes, self.total_sec = history, nodes, history.budget_sec
        self.left_sec = _PLANNED_SHARE * self.total_sec - history.spent_sec - history.closing_sec
        self.slack_sec = (1 - _PLANNED_SHARE) * self.total_sec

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
        goals = (m.learning.goal for m in history.runs if history.has_trained(m))
        tuned = sum(goal.past_target is not None for goal in goals) - len(history.pilots)
        is_tuned = tuned >= _ENOUGH_RUNS_PER_KNOB * (len(history.space.knobs) + 1)
        is_whole = is_tuned or not self.cuts_baseline_short
        rule, begun = new_rule(history, self._nodes, own_sec), (0, len(history.baseline_tests))
        proof = Proof(history, self._nodes, _LUCK * own_sec, rule, begun)
        test_sec = proof.wanted_sec(self.baseline_seeds, is_whole)
        kept_sec = (_EARLY_TEST_SHARE if tuned < _FIRST_RUNS else _LATE_TEST_SHARE) * self.total_sec
        if test_sec > kept_sec and own_sec > self.worth_testing_sec:
            return least_sec
        if rule.by_quantile:  # no further tuning is worth losing so large a gain
            kept_sec = max(kept_sec, _LEAST_TEST_MARGIN * self._least_test_sec(own_sec))
        long_sec = 0.0 if is_checked else history.wanted_long_sec(own_sec) + history.startup_sec
        return self.left_sec - min(test_sec, kept_sec) - long_sec

    def long_run_sec(self, own_sec: float) -> float | None:
        """The length of a run past the target. None if the least test could not follow one."""
        seconds = min(
            self._history.wanted_long_sec(own_sec), self.most_sec - self._least_test_sec(own_sec)
        )
        return seconds if seconds >= LEAST_PAST_TARGET * own_sec else None

    def going_on_sec(self, own_sec: float, cap_sec: float) -> float | None:
        """Until when a tuning run trains on past the target. None if it is to end there.

        Where a run past the target would be short anyway, going on costs less than starting anew.
        """
        seconds = self._history.wanted_long_sec(_LUCK * own_sec)
        is_tight = self._least_test_sec(own_sec) > _TIGHT_SHARE * self.total_sec
        is_cheap = seconds <= _MOST_GOING_ON * own_sec
        fits = min(seconds, self._history.longest_run_sec) <= cap_sec
        return round(seconds, 3) if is_tight and is_cheap and fits else None

    @cached_property
    def baseline_seeds(self) -> int:
        """As many as the baseline is sure to get. They can run before the finalist is known."""
        history = self._history
        each_sec = history.baseline_sec + history.startup_sec
        affordable = int(_BASELINE_TEST_SHARE * self.total_sec * self._nodes / each_sec)
        return max(min(most_baseline_seeds(history, self._nodes), affordable), LEAST_SEEDS)

    @property
    def cuts_baseline_short(self) -> bool:
        """True if whole runs of the baseline may cost too much for the test."""
        whole_sec = LEAST_SEEDS * self._history.baseline_sec / self._nodes
        return whole_sec > _WHOLE_RUNS_SHARE * self.total_sec

    def baseline_limit_sec(self, proof: Proof, seeds: Seeds) -> float | None:
        """For its next run in the test. None if it has had all, or the run could show nothing."""
        if (to_go := seeds[1] - proof.begun[1]) <= 0:
            return None
        owed_sec = proof.seconds((seeds[0], 0), is_whole=False)
        share_sec = self.baseline_share_sec(to_go, owed_sec, proof.lead_sec)
        fair_sec = self.baseline_share_sec(to_go, proof.held_back_sec(seeds[0]))
        limit_sec = min(share_sec, max(fair_sec, proof.lead_sec))
        return limit_sec if limit_sec > proof.own_sec else None

    def baseline_share_sec(self, to_go: int, owed_sec: float = 0, lead_sec: float = 0) -> float:
        """A run that is cut short still shows that the baseline takes longer than that."""
        history, turns = self._history, math.ceil(to_go / self._nodes)
        room_sec = self.most_sec - owed_sec - (turns - 1) * history.startup_sec
        if room_sec < turns * min(history.baseline_sec, lead_sec):
            room_sec += self.slack_sec
        # Runs that end before their limit leave time to the next, so each may take more.
        usual_sec = min(history.baseline_sec, room_sec / turns)
        return min(3 * history.baseline_sec, room_sec - (turns - 1) * usual_sec)

    @property
    def most_sec(self) -> float:
        """The longest that a run may now train, and keep within a little over the budget."""
        return self.left_sec + 1.5 * self.slack_sec - self._history.startup_sec

    def _least_test_sec(self, own_sec: float) -> float:
        pair_sec = (_LUCK + LEAST_CAP) * own_sec + 2 * self._history.startup_sec
        return LEAST_SEEDS * pair_sec / self._nodes
