"""Chooses the next run: the pilot, a tuning run, a run past the target, or one of the test.

The next run follows from the stored and the running ones alone, so resuming is no special case.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from statistics import median
from typing import TYPE_CHECKING

from autotune.records.measurements import TRAINING_RATIOS, Config, ProofRule, Stage
from autotune.tuning.target.budget import Budget
from autotune.tuning.target.curves import trained_sec
from autotune.tuning.target.history import COLLAPSE_PAST_TARGET, PILOT_PAST_TARGET, History
from autotune.tuning.target.pilot import (
    can_go_on,
    has_outgrown_pilot,
    is_within_reach,
    longest_try_sec,
    pilot_limit_sec,
    trying_sec,
)
from autotune.tuning.target.proof import LEAST_SEEDS, Proof, new_rule, stored_rule
from autotune.tuning.target.screening import next_screening

if TYPE_CHECKING:
    from autotune.tuning.target.proposer import Proposer

# All shares are of the budget. A knob whose effect on speed is unknown misleads the model, so the
# runs that try each knob once may use the first share. Others for speed stop at the second.
_SCREENING_SHARE, _SPEED_SHARE = 0.2, 0.05
_REPEAT_SHARE = 0.1
# A tuning run is stopped at this many times the best time. It is stopped sooner if it has not come
# as far as usual for these pairs of a multiple of the best time and a share of its own.
_CAP, _MILESTONES = 1.8, ((0.9, 0.4), (1.3, 0.65))
# A new config is also stopped at this many times the time that was predicted for it.
_PREDICTION_CAP = 3.5
_SMALL_SPACE = 12
# A leader with this share of another's time is worth a run past the target and a smaller test.
_CLEAR_LEAD = 0.75


class Purpose(Enum):
    PILOT = "pilot"
    SPEED = "speed"
    TUNE = "tune"
    PAST_TARGET = "past the target"
    TEST = "test"


@dataclass(frozen=True)
class Planned:
    purpose: Purpose
    config: Config
    limit_sec: float
    past_target: float | None = 1.0  # as in Goal, like the next two
    past_target_limit_sec: float | None = None
    milestones: tuple[tuple[float, float], ...] = ()
    rule: ProofRule | None = None  # for a finalist's run in the test

    @property
    def stage(self) -> Stage:
        return Stage.TEST if self.purpose is Purpose.TEST else Stage.TUNE


class Schedule:
    def __init__(self, history: History, running: Sequence[Planned] = (), nodes: int = 1) -> None:
        self._history, self._running, self._nodes = history, running, nodes
        self._budget, self._baseline = Budget(history, nodes), history.space.baseline

    def next_run(self) -> Planned | None:
        history = self._history
        if not can_go_on(history) or (has_outgrown_pilot(history, self._nodes) and self._pilot()):
            return None if self._running else self._pilot()
        if finalist := self._finalist():
            return self._test(finalist)
        if any(own.purpose is Purpose.PAST_TARGET for own in self._running):
            return self._early_baseline_test()
        if planned := self._second_long_run() or self._tuning():
            return planned
        if any(own.stage is Stage.TUNE for own in self._running):
            return self._early_baseline_test() if self._proposer.leader else None
        return self._after_tuning()

    def _after_tuning(self) -> Planned | None:
        """Tests the best config that is known to hold up past the target, or finds one."""
        leader, ranked = self._proposer.leader, self._proposer.ranked
        checked = next(filter(self._history.past_target, ranked), None)
        if leader is None or leader is checked:
            return self._test(leader) if leader else None
        predicted = self._proposer.predicted_sec
        is_needed = checked is None or predicted(leader) < _CLEAR_LEAD * predicted(checked)
        has_time = self._spare_sec(leader) > -2 * self._budget.slack_sec
        if (is_needed or has_time) and (planned := self._long_run(leader)):
            return planned
        return self._test(checked) if checked else None

    @cached_property
    def _proposer(self) -> "Proposer":
        from autotune.tuning.target.proposer import Proposer  # a finished search needs no model

        tuning = [own.config for own in self._running if own.stage is Stage.TUNE]
        return Proposer(self._history, tuning)

    def _pilot(self) -> Planned | None:
        limit_sec = pilot_limit_sec(self._history, self._nodes)
        if limit_sec is None or limit_sec > self._budget.left_sec:
            return None
        long_sec = self._history.longest_run_sec
        return Planned(Purpose.PILOT, self._baseline, limit_sec, PILOT_PAST_TARGET, long_sec)

    def _finalist(self) -> Config | None:
        """The config whose test is under way or done. None while tuning goes on."""
        history, last = self._history, self._history.last_tuning
        for own in self._running:
            if own.stage is Stage.TEST and own.config != self._baseline:
                return own.config
        assert last
        if not (history.tests and history.tests[-1].round > last.round):
            return None
        test = history.tests[-1]
        enough_sec = 2 * _REPEAT_SHARE * self._budget.total_sec
        if history.was_revised_since(test) and self._spare_sec(test.config) > enough_sec:
            return None
        return test.config if history.trial_of(test.config).feasible else None

    def _tuning(self) -> Planned | None:
        history, proposer = self._history, self._proposer
        # A new leader must not take away the test of one that has held up past the target.
        leader, checked = proposer.leader, next(filter(history.past_target, proposer.ranked), None)
        spare_sec = min(map(self._spare_sec, (leader, checked or leader)))
        if spare_sec < min(proposer.best_sec, self._budget.slack_sec) + history.startup_sec:
            return None
        trials = history.experiment.request.budget.most_trials or math.inf
        running = [own.config for own in self._running]
        started = set(map(history.space.key, [*(own.config for own in history.runs), *running]))
        if len(started) < trials / 3 and (config := self._for_speed(running)):
            return Planned(Purpose.SPEED, config, min(self._speed_limit_sec, history.baseline_sec))
        if leader and self._wants_early_long_run(leader, spare_sec):
            return self._long_run(leader)
        longest_sec = longest_try_sec(history, self._nodes)
        aim_sec = min(proposer.best_sec, self._budget.provable_sec, longest_sec / _CAP)
        cap_sec = min(_CAP * aim_sec, spare_sec + 2 * self._budget.slack_sec)
        if not is_within_reach(history):
            cap_sec = min(cap_sec, trying_sec(history))
        is_late = spare_sec < _REPEAT_SHARE * self._budget.total_sec / self._nodes
        if is_late and (config := proposer.for_repeat()):
            return Planned(Purpose.TUNE, config, cap_sec)
        to_beat_sec = min(proposer.best_sec, self._budget.worth_testing_sec, longest_sec / _CAP)
        if config := proposer.for_training(len(started) < trials, to_beat_sec, cap_sec):
            if history.training_runs(config):  # it was stopped too soon before
                return Planned(Purpose.TUNE, config, cap_sec)
            due = [(own * aim_sec, history.usual.level_at(at)) for own, at in _MILESTONES]
            milestones = tuple((round(sec, 3), level) for sec, level in due if level is not None)
            predicted_sec = proposer.predicted_sec(config)
            cap_sec = min(cap_sec, _PREDICTION_CAP * predicted_sec)
            until_sec = None if checked else self._budget.going_on_sec(predicted_sec, cap_sec)
            past_target = COLLAPSE_PAST_TARGET if until_sec else 1.0
            return Planned(Purpose.TUNE, config, cap_sec, past_target, until_sec, milestones)
        config = proposer.for_repeat()
        return Planned(Purpose.TUNE, config, cap_sec) if config else None

    def _for_speed(self, running: Sequence[Config]) -> Config | None:
        """The first runs only measure speed, which shows what each knob does at little cost."""
        history = self._history
        brief = [m.wall_sec for m in history.runs if m.learning.goal.speed_only]
        count = len(brief) + sum(own.purpose is Purpose.SPEED for own in self._running)
        knobs = sum(len(values) > 1 for values in history.space.knobs.values())
        share = sum(brief) / (self._budget.total_sec * self._nodes)
        if history.space.grid.found <= _SMALL_SPACE or count > knobs or share >= _SCREENING_SHARE:
            return None
        screening = next_screening(history, running)
        return screening or (self._proposer.for_speed() if share < _SPEED_SHARE else None)

    @cached_property
    def _speed_limit_sec(self) -> float:
        """Enough for a config that is half as fast as the baseline to make a round of updates."""
        pilot, timing = self._history.pilot, self._history.experiment.timing
        assert pilot
        line = pilot.speed.timeline if pilot.speed else None
        if not (pilot.speed and TRAINING_RATIOS[0] in pilot.speed.metrics):
            return timing.duration_sec
        first_sec = (line.first_update_sec or 0.0) if line else 0.0
        return 2 * (first_sec + pilot.longest_pause_sec) + timing.duration_sec

    def _wants_early_long_run(self, leader: Config, spare_sec: float) -> bool:
        """If the soonest configs collapse later, that must show while there is time for others."""
        history = self._history
        checks = [own for t in history.trials if (own := history.past_target(t.config))]
        long_sec = self._budget.long_run_sec(history.tuned_sec(leader)) or math.inf
        return (
            history.past_target(leader) is None
            and not any(past.holds for past in checks)
            and not any(own.config == leader for own in self._running)
            and history.spent_sec > spare_sec * (1 + len(checks))
            and spare_sec > 3 * long_sec
            and long_sec < 0.07 * self._budget.total_sec * self._nodes
        )

    def _second_long_run(self) -> Planned | None:
        """Returns waver, so one bad seed rules a config out only if there is no time for more."""
        history, last = self._history, self._history.last_tuning
        assert last
        past, runs = history.past_target(last.config), history.long_runs(last.config)
        if past is None or past.holds or runs != [last]:
            return None
        # Even a perfect second run could not make up for a collapse.
        start = history.usual.start
        is_close = past.own_return - start > (past.baseline_return - start) / 2
        has_time = self._spare_sec(last.config) > -2 * self._budget.slack_sec
        return self._long_run(last.config) if is_close and has_time else None

    def _long_run(self, config: Config) -> Planned | None:
        seconds = self._budget.long_run_sec(self._history.tuned_sec(config))
        return Planned(Purpose.PAST_TARGET, config, seconds, None) if seconds else None

    def _spare_sec(self, leader: Config | None) -> float:
        """The time that is left for tuning, if this config is then to be tested."""
        if leader is None:
            return self._budget.spare_sec(None, is_checked=False)
        is_checked = self._history.past_target(leader) is not None
        own_sec = max(self._history.tuned_sec(leader), self._proposer.predicted_sec(leader))
        return self._budget.spare_sec(own_sec, is_checked)

    def _test(self, finalist: Config) -> Planned | None:
        """The two take turns, so that a change in the machine's speed touches both."""
        history, budget, last = self._history, self._budget, self._history.last_tuning
        assert last
        done = [m for m in history.tests if m.round > last.round and m.config == finalist]
        own = len(done) + sum(run.config == finalist for run in self._running)
        theirs = self._baseline_tests_begun
        tuned_sec = history.tuned_sec(finalist)
        rule = stored_rule(history, done[0]) if done else new_rule(history, self._nodes, tuned_sec)
        # Where stuck seeds are borne, one or two must not make the finalist look slow.
        before = [tuned_sec] * (3 if rule.by_quantile else 1)
        own_sec = median([*before, *(trained_sec(m.learning) for m in done)])
        proof = Proof(history, self._nodes, own_sec, rule, (own, theirs))
        seeds, baseline_seeds = size = proof.seeds(budget.most_sec, budget.slack_sec)
        # Runs that are cut short prove nothing unless each outlasts the finalist's, so those lead.
        lead = LEAST_SEEDS if budget.cuts_baseline_short else 1
        if own >= seeds or (own >= lead and theirs / baseline_seeds < own / seeds):
            if limit_sec := budget.baseline_limit_sec(proof, size):
                return Planned(Purpose.TEST, self._baseline, limit_sec)
            if theirs < LEAST_SEEDS:  # no further run of the finalist could prove anything
                return None
        limit_sec = proof.finalist_limit_sec(size, budget.most_sec, budget.slack_sec)
        if own >= seeds or limit_sec is None:
            return None
        return Planned(Purpose.TEST, finalist, limit_sec, rule=rule)

    @property
    def _baseline_tests_begun(self) -> int:
        running = sum(own.config == self._baseline for own in self._running)
        return len(self._history.baseline_tests) + running

    def _early_baseline_test(self) -> Planned | None:
        """For a node that would be idle until the finalist is known."""
        to_go = self._budget.baseline_seeds - self._baseline_tests_begun
        limit_sec = self._budget.baseline_share_sec(to_go) if to_go > 0 else 0.0
        return Planned(Purpose.TEST, self._baseline, limit_sec) if limit_sec > 0 else None
