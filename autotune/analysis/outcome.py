"""Everything that follows from a space and its measurements."""

from collections.abc import Sequence
from dataclasses import dataclass

from autotune.analysis.findings import Finding, findings
from autotune.analysis.pareto import front, scores
from autotune.analysis.picks import BASELINE, best_pick, picks
from autotune.analysis.trials import Trial, build_trials
from autotune.records import Config, Measurement
from autotune.space.space import Space


@dataclass(frozen=True)
class Outcome:
    space: Space
    trials: list[Trial]
    baseline: Trial | None
    front: set[int]  # trial numbers
    picks: dict[str, Trial]
    best_pick: str | None
    findings: list[Finding]

    @property
    def best(self) -> Trial | None:
        return self.baseline if self.best_pick == BASELINE else self.picks.get(self.best_pick or "")

    def named_configs(self) -> dict[str, Config]:
        picked = {name: trial.config for name, trial in self.picks.items()}
        return {BASELINE: self.space.baseline, **picked}

    def full_config(self, trial: Trial) -> Config:
        """What the trainer is given."""
        return {**self.space.fixed, **trial.config}

    def changes(self, trial: Trial) -> dict[str, tuple[object, object]]:
        """The values that differ from the baseline's, as (from, to)."""
        before = self.space.baseline
        return {
            name: (before.get(name), value)
            for name, value in trial.config.items()
            if before.get(name) != value
        }


def assess(space: Space, measurements: Sequence[Measurement]) -> Outcome:
    trials = build_trials(space, measurements)
    baseline = next((trial for trial in trials if trial.is_baseline), None)
    chosen = picks(trials)
    feasible = [trial for trial in trials if trial.feasible]
    on_front = front([scores(trial.metrics, space.objectives) for trial in feasible])
    return Outcome(
        space=space,
        trials=trials,
        baseline=baseline,
        front={feasible[index].number for index in on_front},
        picks=chosen,
        best_pick=best_pick(chosen, baseline) if baseline else None,
        findings=findings(space, trials, measurements),
    )
