"""How long each run of a search for the time to a target may take, and how many its test has."""

import math
from collections.abc import Sequence
from statistics import geometric_mean, median

from autotune.analysis.trials import Trial
from autotune.analysis.whole_run import learning_step_sec, run_steps
from autotune.records.measurements import LearningMeasurement, Stage, TestSize
from autotune.stats.time_ratio import tolerance
from autotune.store.run import Run
from autotune.tuning.budget import CHECK_SHARE, Budget
from autotune.tuning.curves import arrival, trained_sec
from autotune.tuning.goals import TimeToTarget, usable_runs
from autotune.tuning.race import ranked

# All shares are of the whole budget. A config that takes more than the first could not be tested.
_RUN_SHARE = 1 / 8
# The search ends once runs have trained for this share, and none has come near the target.
_HOPELESS_SHARE, _NEAR_FACTOR = 1 / 3, 1.7
# A finalist trains to the script's end if that takes at most this share. Otherwise it trains for
# this many times its time to the target, which shows a collapse.
_WHOLE_RUN_SHARE, _PAST_TARGET = 0.2, 3.0
# A new config is stopped at the first multiple of the best time so far. Seeds differ widely, so a
# config that is known is stopped at the second multiple of its own.
_NEW_CAP, _KNOWN_CAP = 1.8, 3.5
_TIGHT_CAP = 2.0  # for the runs of a test, if nothing longer fits
# The runs by which a leader was chosen were partly lucky, so its next take this many times as long.
_LUCK = 1.3
# With 3 runs of each, the weakest proof that there is has a chance of 5% by luck.
LEAST_SEEDS = 3
_FAIR_SEEDS = 4  # fewer are not worth whole runs of the baseline
# A gain is harder to prove than to find, so time is kept for this many of the finalist's and the
# baseline's seeds.
_AMPLE_SEEDS = 15, 8


class TargetBudget:
    def __init__(self, run: Run, goal: TimeToTarget, trials: Sequence[Trial], nodes: int) -> None:
        self._run, self._goal, self._trials, self._nodes = run, goal, trials, nodes
        self._total_sec = Budget(run).total_sec
        self._runs = [m for m in usable_runs(run) if m.ok and m.stage is Stage.TUNE]
        starts = [m.wall_sec - trained_sec(m.learning) for m in self._runs]
        self.start_sec = median(starts[-5:] or [0.0])  # what a run takes besides its training

    @staticmethod
    def longest_run_sec(total_sec: float) -> float:
        return _RUN_SHARE * total_sec

    def runs_of(self, trial: Trial) -> list[LearningMeasurement]:
        key = self._run.experiment.space.key
        return [m for m in self._runs if key(m.config) == key(trial.config)]

    def likely_sec(self, trial: Trial) -> float:
        """Its time to the target, by the runs that may choose."""
        return geometric_mean(list(map(self._goal.likely_sec, self.runs_of(trial))) or [math.inf])

    @property
    def baseline_sec(self) -> float:
        return next(self.likely_sec(trial) for trial in self._trials if trial.is_baseline)

    @property
    def is_trivial(self) -> bool:
        """True if the baseline's very first return met the target."""
        baselines = (
            m.learning for m in self._runs if self._run.experiment.space.is_baseline(m.config)
        )
        firsts = [
            run.curve[0][2] for run in baselines if run.curve and run.goal.returns == "training"
        ]
        return bool(firsts) and min(firsts) >= self._goal.target

    @property
    def is_hopeless(self) -> bool:
        seconds = [trained_sec(m.learning) for m in self._runs]
        pairs = zip(map(self._goal.likely_sec, self._runs), seconds, strict=True)
        is_far = all(likely > _NEAR_FACTOR * trained for likely, trained in pairs)
        is_spent = sum(seconds) > _HOPELESS_SHARE * self._total_sec * self._nodes
        return not self._runs or self.is_trivial or (is_far and is_spent)

    @property
    def exploration_end(self) -> float:
        leader = next((trial for trial in ranked(self._trials) if not trial.is_baseline), None)
        # A budget that has been raised is divided from where the earlier test ended.
        budgeted = self._run.budgeted_runs
        since_edit = len(self._run.measurements) - self._run.header.history[-1].first_measurement
        tests = (m for m in budgeted[: len(budgeted) - since_edit] if m.stage is Stage.TEST)
        kept_sec = CHECK_SHARE * (self._total_sec - max((m.spent_sec for m in tests), default=0))
        if leader is None or self.likely_sec(leader) > self.baseline_sec:
            return self._total_sec - kept_sec / 2
        needed_sec = self.long_run_sec(leader) + self._test_sec(leader, *_AMPLE_SEEDS, math.inf)
        return self._total_sec - min(needed_sec, kept_sec)

    def tuning_run_sec(self, trial: Trial | None, spent_sec: float) -> float | None:
        """None if too little time is left for the run to show anything."""
        best_sec = min(self.likely_sec(t) for t in self._trials if t.feasible or t.is_baseline)
        wanted_sec = _KNOWN_CAP * self.likely_sec(trial) if trial else _NEW_CAP * best_sec
        wanted_sec = min(wanted_sec, self.longest_run_sec(self._total_sec) * min(self._nodes, 2))
        left_sec = self.exploration_end - spent_sec - self.start_sec
        return wanted_sec if left_sec > min(best_sec, wanted_sec) else None

    def long_run_sec(self, trial: Trial) -> float:
        """For the finalist's run past the target."""
        steps, runs = run_steps(self._run), self.runs_of(trial)
        most_sec = _WHOLE_RUN_SHARE * self._total_sec
        if not runs:
            return most_sec
        whole_sec = _LUCK * steps * learning_step_sec(runs[-1]) if steps else math.inf
        return (
            whole_sec
            if whole_sec <= most_sec
            else min(_PAST_TARGET * self.likely_sec(trial), most_sec)
        )

    def test_size(
        self, trial: Trial, spent_sec: float, end_sec: float, looks: int, seeds: int
    ) -> TestSize | None:
        """The most telling test that fits. ``looks`` counts the tests so far, with this one."""
        most = max(seeds, LEAST_SEEDS + (looks > 1))
        sizes = [(n, m) for m in range(LEAST_SEEDS, most + 1) for n in range(m, 2 * most)]
        least_sec = _KNOWN_CAP * self.likely_sec(trial)
        whole_sec = max(_KNOWN_CAP * self.baseline_sec, least_sec)
        # A run of the baseline that is cut short still shows that it takes longer than that.
        fair = min(_FAIR_SEEDS, most)
        limits = {whole_sec: fair, min(2 * least_sec, whole_sec): fair, least_sec: LEAST_SEEDS}
        limits[_TIGHT_CAP * self.likely_sec(trial)] = LEAST_SEEDS
        # Quick configs get stuck now and then, so the first choice is a test that allows one miss.
        choices = [(whole_sec, LEAST_SEEDS, 1), (least_sec, LEAST_SEEDS, 1)]
        choices += [(limit_sec, least, 0) for limit_sec, least in limits.items()]
        for limit_sec, least, misses in choices:
            fitting = [
                (tolerance(n, m, looks), n * m, n, m)
                for n, m in sizes
                if m >= least and tolerance(n, m, looks) > misses / n
                if spent_sec + self._test_sec(trial, n, m, limit_sec) <= end_sec
            ]
            if fitting:
                return TestSize(*max(fitting)[2:], round(limit_sec, 3), round(end_sec, 3))
        return None

    def finalist_limit_sec(self, trial: Trial, size: TestSize) -> float:
        """A run that is stuck is given up, rather than take the time of the runs after it."""
        return min(max(_KNOWN_CAP * self.likely_sec(trial), self.baseline_sec / 2), size.limit_sec)

    def has_arrived(self, trial: Trial) -> bool:
        return any(arrival(self._goal.target, m.learning) for m in self.runs_of(trial))

    def _test_sec(self, trial: Trial, seeds: int, baseline_seeds: int, limit_sec: float) -> float:
        finalist_sec = seeds * (_LUCK * self.likely_sec(trial) + self.start_sec)
        baseline_sec = baseline_seeds * (min(self.baseline_sec, limit_sec) + self.start_sec)
        return (finalist_sec + baseline_sec) / self._nodes
