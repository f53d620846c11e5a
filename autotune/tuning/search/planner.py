"""Plans a search: the baseline, then exploration with a race among the best, then confirmation.

Which run comes next follows from the stored measurements, so resuming needs no special case.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING

from autotune.analysis.trials import baseline_works_on, expects_updates
from autotune.records.measurements import Config, SpeedMeasurement, Stage, Status
from autotune.runner.executor import RunState
from autotune.runner.tasks import SpeedTask
from autotune.tuning.search.baseline_change import stale_trials
from autotune.tuning.search.early_stops import worth_a_full_run
from autotune.tuning.search.picks import finalists
from autotune.tuning.search.race import leader_is_known, most_race_runs, next_to_race
from autotune.tuning.search.rounds import next_confirmation
from autotune.tuning.search.stage import SearchStage, SearchState
from autotune.tuning.search.trial_budget import (
    BASELINE_EVERY,
    SAME_FAILURES,
    common_failure,
    least_trials,
    trials_to_go,
)

if TYPE_CHECKING:
    from autotune.tuning.search.optuna_samplers import SamplerStudy


def plan_search(state: RunState) -> Iterator[SearchStage]:
    search = SearchState(state)
    if search.baseline is None or search.baseline.failure:
        yield _Baseline(search)
    while True:
        yield (exploration := _Exploration(search))
        if exploration.timed_out and not finalists(search.trials):
            return
        yield _Confirmation(search)
        # If every finalist has failed or broken a limit, the time kept for them is free again.
        if not exploration.timed_out or finalists(search.trials):
            return


class _Baseline(SearchStage):
    """Runs the baseline once on each node."""

    def __init__(self, search: SearchState) -> None:
        super().__init__(search)
        self._due = set(self.state.nodes)

    def choose(self, node: str) -> SpeedTask | None:
        if node not in self._due:
            return None
        self._due.remove(node)
        baseline = self.space.baseline
        return self.task(node, baseline, deadline=None, repeat=self.search.next_repeat(baseline))


class _Exploration(SearchStage):
    def __init__(self, search: SearchState) -> None:
        super().__init__(search)
        self.timed_out = self._has_checked_cold = False
        self._began = self.state.clock()
        self._study: SamplerStudy | None = None
        self._waiting: Config | None = None  # proposed, but the baseline's turn came first
        request, run = self.experiment.request, self.state.run
        self._stops_itself = request.budget.trials == "auto" and request.sampler == "auto"
        latest = run.measurements[run.header.history[-1].first_measurement :]
        self._has_confirmed = any(own.stage is Stage.CONFIRM for own in latest)
        # Under a limit of time, the next invocation may go on.
        is_over = self._has_confirmed and not request.budget.time
        self.schedule.has_explored = self._stops_itself and is_over

    def choose(self, node: str) -> SpeedTask | None:
        search, deadline = self.search, self.schedule.exploration_deadline()
        if task := _if_disturbed(self, node, deadline) or self._baseline_rerun(node):
            return task
        if task := _retry(self, node, deadline) or self._cold_check(node):
            return task
        config, racer = _to_measure_again(search) or self._lost_config(), None
        if not config and self.state.clock() > self.schedule.race_start(self._began):
            racer = self._next_racer()
        if not (config or racer):
            config = self._new_config() if self._has_room() else None
            racer = None if config else self._next_racer()
        if not (config or racer):
            return None
        # No time is kept back for confirmation while there is nothing to confirm.
        if deadline is not None and not finalists(search.trials):
            deadline = self.schedule.deadline
        if again := self.space.baseline if self._baseline_is_due(node) else racer:
            return self.task(node, again, deadline, repeat=search.next_repeat(again))
        if config == self._waiting:
            self._waiting = None
        return self.task(node, config, deadline) if config else None

    def review(self, task: SpeedTask, measurement: SpeedMeasurement) -> None:
        super().review(task, measurement)
        if self.state.on_best and not task.repeat and self._has_room():
            eligible = (trial for trial in self.search.trials if trial.eligible)
            if best := max(eligible, key=lambda trial: trial.explored_score, default=None):
                self.state.on_best(self.state, best.config)

    def ran_out_of_time(self) -> None:
        self.timed_out = True
        self.state.listener.notice("Exploration has used its share of budget.time.")

    def _new_config(self) -> Config | None:
        if not self._waiting or self.space.exclusion(self._waiting):
            is_own = self.experiment.request.sampler == "auto"
            self._waiting = self._by_own_model() if is_own else self._by_optunas_sampler()
        return self._waiting

    def _by_own_model(self) -> Config | None:
        # These are imported late, so that a finished search returns without loading Optuna.
        from autotune.tuning.search.proposer import propose

        trials, running, cost = self.search.trials, self._first_runs(), self.schedule.timings.cost
        cost *= 2 if self._has_confirmed else 1  # so that new figures alone do not reopen it
        proposal = propose(self.experiment, trials, running, self.state.run.header.seed, cost)
        may_stop = self._stops_itself and len(trials) >= least_trials(self.experiment)
        may_stop = may_stop and any(trial.eligible for trial in trials)
        self.schedule.expects_gain = not (proposal and may_stop) or proposal.expects_gain
        if not self.schedule.expects_gain:
            self.schedule.has_explored = not running and leader_is_known(trials)
            return None
        return proposal.config if proposal else None

    def _by_optunas_sampler(self) -> Config | None:
        from autotune.tuning.search.optuna_samplers import SamplerStudy, named_sampler

        if self._study is None:  # a resumed search must not draw the same numbers again
            seed = (self.state.run.header.seed + 1000 * len(self.search.trials)) % 2**31
            name = self.experiment.request.sampler
            self._study = SamplerStudy(self.state.sampler or named_sampler(name, seed), seed)
        return self._study.propose(self.experiment, self.search.trials, self._first_runs())

    def _first_runs(self) -> list[Config]:
        """The configs that are running for the first time, and so are not trials yet."""
        return [t.config for t in self.search.running if not self.search.trial_of(t.config)]

    def _lost_config(self) -> Config | None:
        """A config whose first run was lost with its node."""
        taken = [self.space.baseline, *(task.config for task in self.search.running)]
        lost = (task.config for task in self.state.lost if task.config not in taken)
        return next((config for config in lost if not self.search.trial_of(config)), None)

    def _has_room(self) -> bool:
        """True if there is budget for a new trial, and not every trial has failed alike."""
        trials = self.search.trials
        tried = sum(not trial.exclusion for trial in trials) - 1
        if self.search.was_edited:  # the edit may have fixed the failures, so count only new ones
            tried = min(tried, len(trials) - self.search.earlier_trials)
        is_hopeless = tried >= SAME_FAILURES and common_failure(trials)
        if is_hopeless or self.schedule.has_explored:
            return False
        return trials_to_go(self.experiment, trials) > len(self._first_runs())

    def _next_racer(self) -> Config | None:
        """There is a race only if trials were added since the last run of confirmation."""
        search, stored = self.search, self.state.run.speed_runs
        latest = list(takewhile(lambda m: m.stage is Stage.EXPLORE, reversed(stored)))
        before = stored[: len(stored) - len(latest)]
        has_new_trials = len({self.space.key(m.config) for m in before}) < len(search.trials)
        runs: list[SpeedMeasurement | SpeedTask] = [*latest, *search.running]
        repeats = sum(run.repeat > 0 and not self.space.is_baseline(run.config) for run in runs)
        most = most_race_runs(len(search.trials), self.schedule.timings.cost)
        if not has_new_trials or repeats >= most:
            return None
        under_way = filter(None, (search.trial_of(task.config) for task in search.running))
        trial = next_to_race(search.trials, Counter(trial.number for trial in under_way))
        return trial.config if trial else None

    def _baseline_is_due(self, node: str) -> bool:
        recent = self.search.runs_on(node)[-BASELINE_EVERY:]
        is_recent = any(self.space.is_baseline(run.config) for run in recent)
        return not (is_recent and baseline_works_on(self.state.run, node))

    def _cold_check(self, node: str) -> SpeedTask | None:
        if self._has_checked_cold or not self.schedule.timings.needs_cold_check:
            return None
        self._has_checked_cold, baseline = True, self.space.baseline
        repeat = self.search.next_repeat(baseline)
        task = self.task(node, baseline, self.schedule.deadline, repeat=repeat)
        return replace(task, starts_cold=True)

    def _baseline_rerun(self, node: str) -> SpeedTask | None:
        """Repeats a baseline run that saw no update, or was stopped early as an ordinary trial."""
        baseline, run = self.search.baseline, self.state.run
        if baseline is None or baseline.rounds or not baseline_works_on(run, node):
            return None
        needs_updates = expects_updates(run)
        running = [task.repeat for task in self.search.running if task.config == baseline.config]
        for own in baseline.explored:
            lacks_updates = needs_updates and "updates_per_step" not in own.metrics
            if (own.status is Status.STOPPED_EARLY or lacks_updates) and own.repeat not in running:
                return self.task(node, baseline.config, deadline=None, repeat=own.repeat)
        return None


class _Confirmation(SearchStage):
    def __init__(self, search: SearchState) -> None:
        super().__init__(search)
        assert search.baseline
        self._most = self.schedule.affordable_finalists(search.baseline, search.finalists)

    def choose(self, node: str) -> SpeedTask | None:
        search, deadline = self.search, self.schedule.deadline
        if task := _if_disturbed(self, node, deadline):
            return task
        node_works = baseline_works_on(self.state.run, node)
        if node_works and (config := _to_measure_again(search)):
            return self.task(node, config, deadline)
        assert search.baseline
        elsewhere = {task.round for task in search.running if task.round}
        latest = max([*elsewhere, *(run.round for run in self.state.run.speed_runs)])
        chosen, own = search.finalists[: self._most], self._open_round(node)
        planned = next_confirmation(search.baseline, chosen, own, elsewhere, latest)
        if planned is None:  # new trials must not lose to stored ones with no run of the baseline
            is_due = len(search.trials) > search.earlier_trials and search.watch.is_unchecked(node)
            return self.baseline_check(node) if is_due else None
        trial, round_ = planned
        if not search.baseline.rounds:
            search.provisional.tell(search.trials)
        config = trial.config if node_works else self.space.baseline
        return self.task(node, config, deadline, round_)

    def ran_out_of_time(self) -> None:
        has_answer = any(trial.confirmed for trial in self.search.finalists[:1])
        gain = "for narrower intervals" if has_answer else "to finish confirming"
        self.state.listener.notice(f"budget.time is used up. Run again {gain}.")

    def _open_round(self, node: str) -> int | None:
        """The node's last round, if a run made now could still be paired with those in it."""
        last = next(reversed(self.search.runs_on(node)), None)
        if last is None or last.stage is not Stage.CONFIRM:
            return None
        return None if self.search.follows_a_break(node) else last.round


def _to_measure_again(search: SearchState) -> Config | None:
    """A trial whose figures are stale, or that was stopped too soon."""
    running, experiment = [task.config for task in search.running], search.state.run.experiment
    trials = stale_trials(search.trials) or worth_a_full_run(experiment, search.trials)
    return next((trial.config for trial in trials if trial.config not in running), None)


def _retry(stage: SearchStage, node: str, deadline: float | None) -> SpeedTask | None:
    """Runs a config again that an earlier invocation lost through no fault of the config's."""
    search = stage.search
    running = [task.config for task in search.running]
    for trial in filter(None, map(search.trial_of, search.retries)):
        if trial.exclusion or trial.config in running:
            continue
        if baseline_works_on(stage.state.run, node):
            repeat = search.next_repeat(trial.config) if trial.explored else 0
            return stage.task(node, trial.config, deadline, repeat=repeat)
    return None


def _if_disturbed(stage: SearchStage, node: str, deadline: float | None) -> SpeedTask | None:
    """Repeats the node's last run if it was disturbed, unless a repeat has been disturbed too."""
    here, space = stage.search.runs_on(node), stage.space
    if not here or not here[-1].disturbance:
        return None
    streak = list(takewhile(lambda m: m.disturbance, (m for m in reversed(here) if m.ok)))
    is_steady_load = len({(space.key(m.config), m.slot) for m in streak}) < len(streak)
    config = space.with_new_knobs(here[-1].config)
    if is_steady_load or space.exclusion(config):
        return None
    return stage.task(node, config, deadline, here[-1].round, here[-1].repeat)
