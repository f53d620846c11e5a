"""What a search for the time to a target has shown: its trials, its test and its recommendation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from autotune.analysis.trials import Trial, baseline_of
from autotune.records.measurements import STEPS_TO_TARGET, TIME, Ending, LearningMeasurement, Stage
from autotune.stats.intervals import Speedup
from autotune.stats.pareto import front, scores
from autotune.stats.threads import one_thread
from autotune.stats.time_ratio import UNKNOWN_RATIO, Time, quantile_ratio, time_ratio
from autotune.store.run import Run
from autotune.tuning.search.analysis import SearchResult
from autotune.tuning.search.picks import BASELINE, TO_TARGET
from autotune.tuning.target.history import History, PastTarget
from autotune.tuning.target.schedule import Schedule
from autotune.tuning.verify.verdicts import Arm, Verdict, Verification

# A finalist is recommended only if its time is surely under this share of the baseline's.
_SURELY_SOONER = 0.97
_CLEARLY_SOONER = 0.6


@dataclass(frozen=True)
class TargetResult:
    history: History
    search: SearchResult
    test: Verification | None  # it has no finalist until that has run on an unseen seed
    is_finished: bool

    @property
    def finalist(self) -> Arm | None:
        return self.test.arms[0] if self.test and self.test.arms else None

    @property
    def winner(self) -> Arm | None:
        return self.finalist if self.search.best_pick == TO_TARGET else None

    @property
    def hopeful(self) -> Trial | None:
        """A config that looked clearly sooner, if none was recommended or shown to be no sooner."""
        arm, history = self.finalist, self.history
        if self.winner or (arm and arm.verdict is Verdict.WORSE):
            return None
        most_sec = _CLEARLY_SOONER * history.baseline_sec
        trials = [arm.trial] if arm else self.search.trials
        timed = [t for t in trials if t.eligible and TIME in t.metrics and not t.is_baseline]
        sooner = [t for t in timed if t.metrics[TIME] + _extra_start_sec(history, t) < most_sec]
        return min(sooner, key=lambda trial: trial.metrics[TIME], default=None)

    @property
    def past_target(self) -> PastTarget | None:
        return self.history.past_target(self.finalist.trial.config) if self.finalist else None

    @property
    def extra_start_sec(self) -> float:
        """How much longer the finalist takes to start than the baseline."""
        return _extra_start_sec(self.history, self.finalist.trial) if self.finalist else 0.0

    @property
    def saved_sec(self) -> float | None:
        """By the winner, in each run to the target. It is a lower bound if the baseline missed."""
        own = self.winner.median_of("seconds") if self.winner else None
        if own is None or self.test is None or not self.test.baseline.runs:
            return None
        saved_sec = median(run.seconds for run in self.test.baseline.learnings) - own
        saved_sec -= self.extra_start_sec
        return saved_sec if saved_sec > 0 else None

    @property
    def payback_runs(self) -> int | None:
        """How many runs to the target repay the search."""
        return math.ceil(self.history.spent_sec / self.saved_sec) if self.saved_sec else None


def target_result(run: Run) -> TargetResult:
    history, experiment = History(run), run.experiment
    with one_thread():
        is_finished = Schedule(history, nodes=history.nodes).next_run() is None
    trials = [_with_times(history, trial) for trial in history.trials]
    baseline, test = baseline_of(trials), None
    picks: dict[str, Trial] = {}
    if baseline and baseline.runs:
        if seeds := len(history.baseline_tests):
            baseline = trials[baseline.number] = replace(baseline, speedup=Speedup(1, 1, 1, seeds))
        test = _test(history, trials, baseline, is_finished)
        for arm in test.arms:
            trials[arm.trial.number] = arm.trial
            if _is_recommended(arm, baseline):
                picks[TO_TARGET] = arm.trial
    best_pick = TO_TARGET if picks else BASELINE if baseline and baseline.feasible else None
    timed = [trial for trial in trials if trial.eligible and TIME in trial.metrics]
    axes = experiment.front_objectives
    on_front = front([scores(trial.with_gpu_zeros(trial.metrics), axes) for trial in timed])
    numbers = {timed[index].number for index in on_front}
    search = SearchResult(experiment, trials, numbers, picks, best_pick)
    return TargetResult(history, search, test, is_finished)


def _with_times(history: History, trial: Trial) -> Trial:
    """The runs for which a finalist was chosen are partly luck, so its figures leave them out."""
    own = [m for m in history.runs_of(trial.config) if history.has_trained(m)]
    tests = history.baseline_tests if trial.is_baseline else history.tests
    runs = [m for m in own if any(m is test for test in tests)] or own
    times = [history.time_of(m) or math.inf for m in runs]
    if trial.failure or not times or median(times) == math.inf:
        return trial
    steps = median(_steps_to_target(history, m) for m in runs)
    return replace(trial, metrics={**trial.metrics, TIME: median(times), STEPS_TO_TARGET: steps})


def _steps_to_target(history: History, run: LearningMeasurement) -> float:
    learning, seconds = run.learning, history.time_of(run)
    if seconds is None or (seconds == learning.seconds and learning.ending is Ending.REACHED):
        return math.inf if seconds is None else learning.steps
    return next(steps for at, steps, _ in learning.curve if max(at, 0.001) >= seconds)


def _test(
    history: History, trials: Sequence[Trial], baseline: Trial, is_finished: bool
) -> Verification:
    reference, arms = _arm(baseline, history.baseline_tests), []
    if history.tests:
        finalist = trials[history.trial_of(history.tests[-1].config).number]
        # If tuning has begun again after an edit, the last test stands until the next begins.
        is_over = is_finished or any(
            m.stage is Stage.TUNE and m.round > history.tests[-1].round for m in history.runs
        )
        extra_sec = _extra_start_sec(history, finalist)
        arms.append(_judged(_arm(finalist, history.tests), reference, is_over, extra_sec))
    return Verification(
        seeds=max(len(reference.runs), 1),
        limit_sec=history.budget_sec,
        target=history.target,
        pilot=history.pilot,
        baseline=reference,
        arms=arms,
        runs=history.runs,
    )


def _extra_start_sec(history: History, trial: Trial) -> float:
    own, theirs = map(history.extra_start_sec, (trial.config, history.space.baseline))
    return max(own - theirs, 0.0)


def _arm(trial: Trial, runs: Sequence[LearningMeasurement]) -> Arm:
    has_missed = any(m.learning.ending is not Ending.REACHED for m in runs)
    return Arm(trial, {m.round: m for m in runs}, has_missed)


def _judged(arm: Arm, baseline: Arm, is_over: bool, extra_sec: float) -> Arm:
    """No verdict is given before the test is over, since each look would be a chance for luck."""
    ratio = UNKNOWN_RATIO
    if baseline.runs:
        own = [_time(m, m.learning.ending is not Ending.TIME_UP) for m in arm.runs.values()]
        own = [(least + extra_sec, most + extra_sec) for least, most in own]
        rule = next(iter(arm.runs.values())).rule
        compare = quantile_ratio if rule and rule.by_quantile else time_ratio
        ratio = compare(own, [_time(m, is_final=False) for m in baseline.runs.values()])
    verdict = Verdict.INCONCLUSIVE if is_over else Verdict.NOT_CHECKED
    if not arm.trial.feasible or (is_over and ratio.interval[0] > 1 and baseline.trial.feasible):
        verdict = Verdict.WORSE
    elif is_over and ratio.interval[1] <= _SURELY_SOONER:
        verdict = Verdict.AS_GOOD
    trial = arm.trial
    if verdict is not Verdict.NOT_CHECKED and 0 < ratio.estimate[1] < math.inf:
        low, high = (1 / own if own else math.inf for own in reversed(ratio.interval))
        trial = replace(trial, speedup=Speedup(1 / ratio.estimate[1], low, high, len(arm.runs)))
    return replace(arm, trial=trial, verdict=verdict, ratio=ratio)


def _time(run: LearningMeasurement, is_final: bool) -> Time:
    """``is_final`` says that a run which ended short of the target would never have got there."""
    if run.learning.ending is Ending.REACHED:
        return run.learning.seconds, run.learning.seconds
    return math.inf if is_final else run.learning.seconds, math.inf


def _is_recommended(arm: Arm, baseline: Trial) -> bool:
    if baseline.feasible:
        return arm.verdict is Verdict.AS_GOOD
    is_usable = arm.verdict in (Verdict.AS_GOOD, Verdict.INCONCLUSIVE)
    return is_usable and arm.median_of("seconds") is not None
