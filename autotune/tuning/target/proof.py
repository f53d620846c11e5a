"""How many seeds the test of a finalist has, and how long each of its runs may take.

That depends on the time that is left, and so on how long the runs take. It never looks at whether
they have proved anything. `benchmarks/simulated_target.py` checks the false gains of the whole.
"""

import math
from dataclasses import dataclass
from statistics import fmean

from autotune.records.measurements import LearningMeasurement, ProofRule
from autotune.stats.time_ratio import quantile_power, tolerance
from autotune.tuning.target.history import History

# With 3 runs of each, the weakest proof that there is has a chance of 5% by luck.
LEAST_SEEDS = 3
# A finalist that looked this many times sooner in tuning is tested by a quantile of its times. Few
# runs of the baseline can prove such a gain, and what spoils the proof is a seed that gets stuck.
_LARGE_GAIN = 2.5
# The baseline may have as many seeds as this share of the budget pays for, up to that many.
_AMPLE_SHARE, _MOST_AMPLE_SEEDS = 0.22, 15
# The finalist may have this many seeds however few the baseline has, and extra time is held back
# for only this many. Among more seeds, the quick runs make up for the slow ones.
_FEW_SEEDS = 9
# In multiples of the finalist's time: the least limit of any run, and what the baseline is taken to
# need at most until it has had a run.
LEAST_CAP, _UNSEEN_LEAD = 1.3, 4.0

Seeds = tuple[int, int]  # of the finalist and of the baseline


@dataclass(frozen=True)
class _Needs:
    """The times are in multiples of the finalist's median, except ``whole``."""

    mean: float  # of the finalist's runs
    held_back: float  # for each of those to come, by a run of the baseline that has its lead
    cap: float  # the least limit of each
    whole: float  # for a whole run of the baseline, in multiples of its own time so far
    # Where whole runs of the baseline cost too much, each is planned at this. That can prove the
    # finalist sooner, though not by how much.
    lead: float
    # More seeds than these, of the finalist or the baseline, are not worth cutting a run short.
    most_own: float
    most_theirs: int


_BY_PAIRS = _Needs(
    mean=1.0, held_back=1.0, cap=2.5, whole=1.0, lead=3.3, most_own=math.inf, most_theirs=3
)
# With 7 and 4 seeds, two of the finalist's may be stuck.
_BY_QUANTILE = _Needs(
    mean=1.25, held_back=2.0, cap=3.0, whole=1.4, lead=2.2, most_own=7, most_theirs=4
)


def new_rule(history: History, nodes: int, own_sec: float) -> ProofRule:
    """For a finalist with this time in tuning."""
    is_large = history.baseline_sec >= _LARGE_GAIN * own_sec
    return ProofRule(is_large, most_baseline_seeds(history, nodes))


def stored_rule(history: History, first: LearningMeasurement) -> ProofRule:
    """Of the test that began with this run."""
    seeds = max(history.experiment.request.verify.seeds, LEAST_SEEDS)
    return first.rule or ProofRule(False, seeds)


def most_baseline_seeds(history: History, nodes: int) -> int:
    """An ample budget buys more than the default, so that it can prove a smaller gain."""
    asked = history.experiment.request.verify
    if asked.seeds != type(asked)().seeds:
        return max(asked.seeds, LEAST_SEEDS)
    each_sec = history.baseline_sec + history.startup_sec
    affordable = int(_AMPLE_SHARE * history.budget_sec * nodes / each_sec)
    return max(asked.seeds, min(affordable, _MOST_AMPLE_SEEDS))


@dataclass(frozen=True)
class Proof:
    history: History
    nodes: int
    own_sec: float  # the finalist's median time to the target
    rule: ProofRule
    begun: Seeds

    def seeds(self, most_sec: float, slack_sec: float) -> Seeds:
        """The size that is likeliest to prove a gain, of those that the time allows."""
        if self.rule.by_quantile and self.begun[0]:
            # Without the slack, a stuck seed would use up the time of the seeds that outweigh it.
            most_sec += slack_sec
        least_own, least_theirs = least = self._least
        short_own, short_theirs = self._needs.most_own, self._needs.most_theirs
        sizes = [
            (own, theirs)
            for theirs in range(least_theirs, max(self.rule.most_seeds, least_theirs) + 1)
            for own in range(least_own, max(self._most_own(theirs), least_own) + 1)
            if self.seconds((own, theirs), own > short_own or theirs > short_theirs) <= most_sec
        ]
        power = quantile_power if self.rule.by_quantile else tolerance
        return max(sizes, key=lambda size: (power(*size), math.prod(size)), default=least)

    def wanted_sec(self, sure_seeds: int, is_whole: bool) -> float:
        """For a test of the full size. The baseline gets ``sure_seeds`` in any case."""
        theirs = self.rule.most_seeds  # a small gain needs many seeds of the baseline too
        if self.rule.by_quantile:
            theirs = min(max(sure_seeds, self._needs.most_theirs), theirs)
        return self.seconds((self._most_own(theirs), theirs), is_whole)

    def seconds(self, seeds: Seeds, is_whole: bool) -> float:
        """The time for the runs that have not begun. With ``is_whole``, none is cut short."""
        history, nodes = self.history, self.nodes
        own, theirs = (max(count - done, 0) for count, done in zip(seeds, self.begun, strict=True))
        seen = [run.learning.seconds for run in history.baseline_tests]
        each_sec = max(history.baseline_sec, fmean(seen or [0.0])) * self._needs.whole
        if not is_whole:
            each_sec = min(each_sec, self.lead_sec)
        total_sec = own * self._needs.mean * self.own_sec + theirs * each_sec
        total_sec += (own + theirs) * history.startup_sec
        return max(total_sec / nodes, 1.3 * each_sec if theirs and nodes > 1 else 0.0)

    @property
    def lead_sec(self) -> float:
        """The least that a run of the baseline is planned to get."""
        return self._needs.lead * self.own_sec

    def held_back_sec(self, seeds: int) -> float:
        """For the finalist's runs that have not begun, if some of them are slow."""
        to_go, needs = max(seeds - self.begun[0], 0), self._needs
        multiple = to_go * needs.mean + min(to_go, _FEW_SEEDS) * (needs.held_back - needs.mean)
        return (multiple * self.own_sec + to_go * self.history.startup_sec) / self.nodes

    def finalist_limit_sec(self, seeds: Seeds, most_sec: float, slack_sec: float) -> float | None:
        """By the time of the baseline's slowest run, a run has lost to them all.

        One that is stuck is given up sooner, rather than take the time of the runs after it.
        """
        history, later = self.history, (seeds[0] - 1, seeds[1])
        seen = [run.learning.seconds for run in history.baseline_tests]
        unseen_sec = min(history.baseline_sec, _UNSEEN_LEAD * self.own_sec)
        wanted_sec = 1.2 * max(seen, default=unseen_sec)
        # A test by quantile can do without this seed, so whole runs of the baseline come first.
        room_sec = most_sec - self.seconds(later, is_whole=self.rule.by_quantile) + slack_sec
        least_sec = self._needs.cap * self.own_sec
        limit_sec = min(max(min(wanted_sec, room_sec), least_sec), most_sec + slack_sec)
        return limit_sec if limit_sec >= LEAST_CAP * self.own_sec else None

    @property
    def _needs(self) -> _Needs:
        return _BY_QUANTILE if self.rule.by_quantile else _BY_PAIRS

    @property
    def _least(self) -> Seeds:
        return max(self.begun[0], LEAST_SEEDS), max(self.begun[1], LEAST_SEEDS)

    def _most_own(self, theirs: int) -> int:
        if self.rule.by_quantile:
            most = min(2 * self.rule.most_seeds - 1, max(2 * theirs, _FEW_SEEDS))
            return max(most, 2 * LEAST_SEEDS)
        return 2 * self.rule.most_seeds + 1 - theirs
