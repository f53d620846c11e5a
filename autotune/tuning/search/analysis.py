"""What a search's measurements show: its trials, the Pareto front and the picks."""

import math
from dataclasses import dataclass, field

from autotune.analysis.trials import Trial, baseline_of, in_rounds_of
from autotune.records.measurements import Config
from autotune.space.experiment import Experiment
from autotune.store.run import Run
from autotune.tuning.search.baseline_change import current_trials, last_change
from autotune.tuning.search.front import front_of
from autotune.tuning.search.picks import BASELINE, best_pick, picks

_SAME_RATIO = 0.01


@dataclass(frozen=True)
class TimeToTarget:
    """Bounds on a checked config's time to the target, as a multiple of the baseline's."""

    trial: Trial  # that was measured for speed; the config may have had its learning rate scaled
    low: float
    high: float
    is_worse: bool


@dataclass(frozen=True)
class SearchResult:
    experiment: Experiment
    trials: list[Trial]
    front: set[int]  # trial numbers
    picks: dict[str, Trial]
    best_pick: str | None
    # How many learning runs were made before the baseline's speed last changed.
    stale_learning_runs: int = field(default=0, kw_only=True)
    # Of the baseline and the finalists, once verify has compared them all.
    times_to_target: tuple[TimeToTarget, ...] = field(default=(), kw_only=True)

    @property
    def baseline(self) -> Trial | None:
        return baseline_of(self.trials)

    @property
    def best(self) -> Trial | None:
        return self.baseline if self.best_pick == BASELINE else self.picks.get(self.best_pick or "")

    def named_configs(self) -> dict[str, Config]:
        picked = {name: trial.config for name, trial in self.picks.items()}
        return {BASELINE: self.experiment.space.baseline, **picked}


def search_result(run: Run) -> SearchResult:
    trials = _with_paired_baseline(current_trials(run))
    baseline, chosen = baseline_of(trials), picks(trials)
    best = best_pick(chosen, baseline) if baseline else None
    answer = [baseline] if baseline and best == BASELINE else []
    numbers = front_of(trials, run.experiment.front_objectives, [*answer, *chosen.values()])
    stale = _stale_learning_runs(run)
    return SearchResult(run.experiment, trials, numbers, chosen, best, stale_learning_runs=stale)


def _with_paired_baseline(trials: list[Trial]) -> list[Trial]:
    """Keeps the baseline's figure from contradicting the speed-up that is quoted beside it."""
    baseline, chosen = baseline_of(trials), picks(trials)
    if baseline is None:
        return trials
    quoted = chosen.get(best_pick(chosen, baseline) or "", chosen.get("fastest"))
    if quoted is None or quoted.speedup is None:
        return trials
    if math.isclose(quoted.score / baseline.score, quoted.speedup.ratio, rel_tol=_SAME_RATIO):
        return trials
    return [in_rounds_of(baseline, quoted) if trial is baseline else trial for trial in trials]


def _stale_learning_runs(run: Run) -> int:
    if not (start := last_change(run.experiment.space, run.speed_runs)):
        return 0
    first = run.speed_runs[start]
    return next(index for index, own in enumerate(run.measurements) if own is first) - start
