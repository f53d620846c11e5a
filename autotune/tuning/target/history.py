"""The stored runs of a search for the time to a target, sorted by what each was for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, median

from autotune.analysis.trials import Constraint, Trial, build_trials
from autotune.records.measurements import (
    RATE,
    Config,
    Ending,
    LearningMeasurement,
    SpeedMeasurement,
    Stage,
    Status,
    met_full_disk,
)
from autotune.records.text import duration, figure
from autotune.space.request import DEFAULT_TARGET_BUDGET_SEC
from autotune.store.run import Run
from autotune.tuning.target.curves import (
    UsualCurve,
    best_return,
    late_return,
    time_to,
    trained_sec,
)
from autotune.tuning.verify.verdicts import derived_target

PAST_TARGET = "past_target"  # the name of the constraint
# Past the target, a config may fall short of the baseline by this share of what that has learned.
_SHORTFALL = 0.15
# Returns waver, so it has collapsed only if it has lost this share of the way to the target again.
_COLLAPSE = 0.5
# The pilot, and so each run past the target, lasts this many times the baseline's time to it, as
# far as this share of the budget allows.
PILOT_PAST_TARGET, _LONG_RUN_SHARE = 2.0, 0.1
# Only a pilot that went on for this many times its time can show that another config levels off.
_TELLING_PILOT = 1.25
# The least length of a run past the target, and a length that can show a collapse, in multiples of
# the config's own time to the target.
LEAST_PAST_TARGET, COLLAPSE_PAST_TARGET = 1.5, 3.0
_NEARLY = 0.85  # of that length, which does for a tuning run that went on until its cap
_WARM_START_SEC, _MOST_CLOSING_SEC = 1.0, 5.0
_SAME_END = 1.5  # a script finishes its last rollout, so its end varies by this factor


@dataclass(frozen=True)
class PastTarget:
    """The returns of a config and of the baseline, after training for the same time."""

    seconds: float
    own_return: float
    baseline_return: float
    holds: bool


class History:
    def __init__(self, run: Run) -> None:
        self.run, self.experiment, self.space = run, run.experiment, run.experiment.space
        self.budget_sec = self.experiment.request.budget.time or DEFAULT_TARGET_BUDGET_SEC
        self.longest_run_sec = round(_LONG_RUN_SHARE * self.budget_sec, 3)
        stored, patterns = run.target_runs, self.experiment.target.output_format
        self.last_round = max((m.round for m in stored), default=0)
        self.nodes = stored[-1].nodes if stored else 1
        source = patterns.returns if patterns else None, self.experiment.request.verify.returns
        stored = [m for m in stored if (m.learning.goal.pattern, m.learning.goal.returns) == source]
        self.runs = [
            m for m in stored if m.learning.ending is not Ending.NO_RETURNS and not met_full_disk(m)
        ]
        self._by_config: dict[str, list[LearningMeasurement]] = {}
        for own in self.runs:
            self._by_config.setdefault(self.space.key(own.config), []).append(own)
        # A baseline that crashes after some learning has still shown its curve.
        self.pilots = [
            m
            for m in self.runs_of(self.space.baseline)
            if m.stage is Stage.TUNE and m.learning.goal.past_target != 1
            if m.ok or m.learning.curve
        ]
        self.target = self.experiment.request.verify.target_return
        self.is_automatic = self.target is None
        if self.is_automatic:
            targets = (derived_target(m.learning) for m in self.pilots)
            self.target = next((own for own in targets if own is not None), None)
        # Each target has the whole budget, though the runs for another still count as evidence.
        goals = {self.target, None} if self.is_automatic else {self.target}
        charged = [m for m in stored if m.learning.goal.target_return in goals]
        self.spent_sec = max((m.spent_sec + m.wall_sec for m in charged), default=0.0)
        # Writing the report takes about as long as it took to get to the first run, without any
        # search for knobs.
        first_sec = charged[0].spent_sec if charged else 0.0
        self.closing_sec = min(first_sec, self.budget_sec / 10, _MOST_CLOSING_SEC)

    def runs_of(self, config: Config) -> list[LearningMeasurement]:
        return self._by_config.get(self.space.key(config), [])

    def time_of(self, run: LearningMeasurement) -> float | None:
        return None if self.target is None else time_to(self.target, run.learning)

    def has_trained(self, run: LearningMeasurement) -> bool:
        """False for a run that only measured speed, unless it got to the target meanwhile."""
        return not run.learning.goal.speed_only or self.time_of(run) is not None

    @property
    def pilot(self) -> LearningMeasurement | None:
        """The baseline's longest run, which gives the scale of all the others."""
        return max(self.pilots, key=lambda m: trained_sec(m.learning), default=None)

    @cached_property
    def usual(self) -> UsualCurve:
        assert self.target is not None
        return UsualCurve(self.target, [m.learning for m in self.runs if self._may_choose(m)])

    @cached_property
    def baseline_sec(self) -> float:
        """The baseline's time to the target as far as the pilot shows it, perhaps extrapolated."""
        assert self.pilot
        return math.exp(self.usual.estimate(self.pilot.learning).log_sec)

    @cached_property
    def last_step(self) -> int | None:
        """The env step at which the script ends by itself, once a run has shown that.

        It is None if a run went well past it, since it then depends on the config.
        """
        runs = [m.learning for m in self.runs if m.ok]
        ends = [run.steps for run in runs if run.ending is Ending.FINISHED]
        is_fixed = ends and max(run.steps for run in runs) <= _SAME_END * min(ends)
        return max(ends) if is_fixed else None

    @cached_property
    def startup_sec(self) -> float:
        """What a run takes besides its training. The first is cold, and later ones are forks."""
        first, *later = [m.wall_sec - trained_sec(m.learning) for m in self.runs if m.ok] or [0.0]
        return median(later[-5:]) if later else min(first, _WARM_START_SEC)

    def extra_start_sec(self, config: Config) -> float:
        """How much longer it takes to start than the quickest config, if that is beyond noise."""
        starts = self._starts
        usual_sec = min(starts.values(), default=0.0)
        extra_sec = starts.get(self.space.key(config), usual_sec) - usual_sec
        return extra_sec if extra_sec > max(usual_sec, _WARM_START_SEC) else 0.0

    @cached_property
    def _starts(self) -> dict[str, float]:
        """The quickest start of each config. Cold starts and forks do not compare."""
        starts: dict[str, float] = {}
        for run in [m for m in self.runs if m.warm_start] or self.runs[1:]:
            if (seconds := run.learning.startup_sec) is not None:
                key = self.space.key(run.config)
                starts[key] = min(seconds, starts.get(key, math.inf))
        return starts

    @cached_property
    def tests(self) -> list[LearningMeasurement]:
        """The latest finalist's runs on unseen seeds. Earlier finalists' have since been used."""
        tests: list[LearningMeasurement] = []
        has_tuned = False
        for run in self.runs:
            if run.stage is Stage.TUNE:
                has_tuned = True
            elif self._is_test(run) and not self.space.is_baseline(run.config):
                is_same = tests and not has_tuned and tests[-1].config == run.config
                tests = [*tests, run] if is_same else [run]
                has_tuned = False
        return tests

    @cached_property
    def baseline_tests(self) -> list[LearningMeasurement]:
        """No choice is ever made by these, so they serve for any finalist.

        Those before the latest pilot are left out, since a smaller budget cut them short.
        """
        own = (m for m in self.pilots if m.learning.goal.target_return == self.target)
        since = max((m.round for m in own), default=0)
        return [m for m in self.runs_of(self.space.baseline) if self._is_test(m) if m.round > since]

    @cached_property
    def last_tuning(self) -> LearningMeasurement | None:
        return next((m for m in reversed(self.runs) if m.stage is Stage.TUNE), None)

    def training_runs(self, config: Config) -> list[LearningMeasurement]:
        """The runs by which a config's time to the target may be judged while choosing."""
        return [m for m in self.runs_of(config) if self._may_choose(m)]

    def tuned_sec(self, config: Config) -> float:
        """By its tuning runs alone, so that the size of its test does not depend on the test."""
        every = self.training_runs(config)
        runs = [m for m in every if m.stage is Stage.TUNE] or every
        return math.exp(median(self.usual.estimate(m.learning).log_sec for m in runs))

    def wanted_long_sec(self, own_sec: float) -> float:
        """The length of a run past the target, for a config with this time to it."""
        assert self.pilot
        seconds = trained_sec(self.pilot.learning)
        if seconds < _TELLING_PILOT * self.baseline_sec:
            seconds = COLLAPSE_PAST_TARGET * own_sec
        return max(min(seconds, self.longest_run_sec), LEAST_PAST_TARGET * own_sec)

    def long_runs(self, config: Config) -> list[LearningMeasurement]:
        runs = (m for m in self.runs_of(config) if m.ok or self.failed_like_baseline(m))
        return [m for m in runs if m.learning.goal.past_target is None or self._went_on(m)]

    def failed_like_baseline(self, run: LearningMeasurement) -> bool:
        """True if it got to the target, and then crashed as the pilot did, and not much sooner.

        That is the script's fault.
        """
        pilot, learning = self.pilot, run.learning
        if not (pilot and run.status is pilot.status is Status.CRASHED):
            return False
        if run.reason != pilot.reason or (own_sec := self.time_of(run)) is None:
            return False
        has_lasted = trained_sec(learning) >= LEAST_PAST_TARGET * own_sec
        return has_lasted or 2 * learning.curve[-1][1] >= pilot.learning.curve[-1][1]

    def past_target(self, config: Config) -> PastTarget | None:
        """None until the config has been trained on past the target, or twice failed to get there.

        One seed that is slow or stuck says nothing of what happens past the target.
        """
        every = self.long_runs(config)
        runs = [m.learning for m in every if self.time_of(m)]
        runs = runs or [m.learning for m in every if len(every) > 1]
        if not runs or self.pilot is None or self.target is None or self.space.is_baseline(config):
            return None
        # A run that the script ended keeps its last return until its limit.
        lengths = (
            m.learning.goal.limit_sec if m.ok and not self._went_on(m) else trained_sec(m.learning)
            for m in every
            if m.learning in runs
        )
        seconds = min(max(lengths), trained_sec(self.pilot.learning))
        start = self.usual.start
        levels = [late_return(run, seconds) for run in (self.pilot.learning, *runs)]
        theirs, *own = (start if level is None else level for level in levels)
        ends = [start if (level := late_return(run)) is None else level for run in runs]
        # Nor may it collapse, beyond what the baseline has lost since it reached the target.
        has_lost = (self.time_of(self.pilot) or math.inf) < seconds and theirs < self.target
        kept = theirs if has_lost else self.target
        slack = max(_SHORTFALL * (max(theirs, kept) - start), 2 * self.pilot.learning.noise)
        least_end = kept - max(_COLLAPSE * (kept - start), slack)
        holds = fmean(own) >= theirs - slack and fmean(ends) >= least_end
        return PastTarget(seconds, min(fmean(own), fmean(ends)), theirs, holds)

    @cached_property
    def trials(self) -> list[Trial]:
        """A trial's ``runs`` are the steady states of its learning runs."""
        as_speed = [self._as_speed_run(m) for m in self.runs]
        return [self._with_past_target(t) for t in build_trials(self.experiment, as_speed)]

    def trial_of(self, config: Config) -> Trial:
        return next(t for t in self.trials if self.space.key(t.config) == self.space.key(config))

    def was_revised_since(self, run: LearningMeasurement) -> bool:
        """True if the request, such as its budget, has been edited since that run."""
        index = next(n for n, own in enumerate(self.run.measurements) if own is run)
        return self.run.header.history[-1].first_measurement > index

    def _went_on(self, run: LearningMeasurement) -> bool:
        """True for a tuning run that trained far enough past the target to need no other."""
        planned_sec = run.learning.goal.past_target_limit_sec
        if planned_sec is None or self.space.is_baseline(run.config):
            return False
        if self.pilot is None or (own_sec := self.time_of(run)) is None:
            return False
        wanted_sec = min(self.wanted_long_sec(own_sec), planned_sec)  # the budget may have grown
        return trained_sec(run.learning) >= _NEARLY * max(wanted_sec, LEAST_PAST_TARGET * own_sec)

    def _is_test(self, run: LearningMeasurement) -> bool:
        return run.stage is Stage.TEST and run.learning.goal.target_return == self.target

    def _may_choose(self, run: LearningMeasurement) -> bool:
        if not (self.has_trained(run) and (run.ok or run.learning.curve)):
            return False
        is_baseline = self.space.is_baseline(run.config)
        return run.stage is Stage.TUNE or not is_baseline

    def _as_speed_run(self, run: LearningMeasurement) -> SpeedMeasurement:
        learning, status, reason = run.learning, run.status, run.reason
        whole = {RATE: max(learning.steps, 1) / max(learning.seconds, 0.001)}
        speed = run.speed or SpeedMeasurement({}, Stage.EXPLORE, 0, 0, status, metrics=whole)
        own = self.runs_of(run.config)
        if self.space.is_baseline(run.config) or self.failed_like_baseline(run):
            status = Status.OK if learning.curve else status
        elif run.ok and not any(map(self.time_of, own)):
            status, reason = Status.STOPPED_EARLY, _how_far(own)
        return replace(
            speed,
            config=run.config,
            seed=run.seed,
            status=status,
            reason=reason,
            repeat=run.round,
            wall_sec=run.wall_sec,
            started_at=run.started_at,
            log=run.log,
            node=run.node,
        )

    def _with_past_target(self, trial: Trial) -> Trial:
        past = self.past_target(trial.config)
        if past is None or past.holds:
            return trial
        reason = (
            f"trained on, it had a return of {figure(past.own_return)}, where the baseline had "
            f"{figure(past.baseline_return)} after {duration(past.seconds)}"
        )
        return replace(trial, constraints=(*trial.constraints, Constraint(PAST_TARGET, 1, reason)))


def _how_far(runs: Sequence[LearningMeasurement]) -> str:
    trained = [m.learning for m in runs if not m.learning.goal.speed_only]
    if not trained:
        return "only its speed was measured"
    longest = max(trained, key=trained_sec)
    level = "too few episodes" if (best := best_return(longest)) is None else f"{figure(best)}"
    return f"short of the target after {duration(trained_sec(longest))}, at {level}"
