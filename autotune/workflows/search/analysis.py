"""What a search's measurements show: its trials, the Pareto front and the picks."""

from dataclasses import dataclass

from autotune.config.experiment import Experiment
from autotune.records import Config
from autotune.stats.pareto import front, scores
from autotune.store.run import Run
from autotune.workflows.search.picks import BASELINE, best_pick, picks
from autotune.workflows.trials import Trial, baseline_of, build_trials


@dataclass(frozen=True)
class SearchResult:
    experiment: Experiment
    trials: list[Trial]
    front: set[int]  # trial numbers
    picks: dict[str, Trial]
    best_pick: str | None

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
    trials = build_trials(run.experiment, run.speed_runs)
    baseline, chosen = baseline_of(trials), picks(trials)
    eligible = [trial for trial in trials if trial.eligible]
    axes = run.experiment.front_objectives
    on_front = front([scores(trial.with_gpu_zeros(trial.metrics), axes) for trial in eligible])
    numbers = {eligible[index].number for index in on_front}
    best = best_pick(chosen, baseline) if baseline else None
    return SearchResult(run.experiment, trials, numbers, chosen, best)
