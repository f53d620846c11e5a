"""Everything that follows from a space and its measurements."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from autotune.analysis.contenders import contenders
from autotune.analysis.findings.finding import Finding
from autotune.analysis.findings.noise import busy_machine
from autotune.analysis.findings.of_diagnosis import of_diagnosis
from autotune.analysis.findings.of_learning import of_learning
from autotune.analysis.findings.of_search import of_search
from autotune.analysis.findings.search_state import search_state
from autotune.analysis.learning import Verdict, Verification, fastest_to_target, verification
from autotune.analysis.pareto import front, scores
from autotune.analysis.picks import BASELINE, TO_TARGET, best_pick, picks
from autotune.analysis.trials import Trial, baseline_of, build_trials
from autotune.records import Config, Measurement, Stage
from autotune.space.space import Space


@dataclass(frozen=True)
class Outcome:
    space: Space
    trials: list[Trial]
    baseline: Trial | None
    front: set[int]  # trial numbers
    picks: dict[str, Trial]
    best_pick: str | None
    findings: list[Finding] = field(default_factory=list)
    verification: Verification | None = None
    follow_ups: list[Measurement] | None = None  # in a diagnosis

    @property
    def is_diagnosis(self) -> bool:
        return self.follow_ups is not None

    def learning(self, trial: Trial) -> Verdict:
        """The baseline is as good as itself, once it has been seen to learn."""
        checked = self.verification
        if checked and trial.is_baseline and self.picks.get(TO_TARGET):
            return Verdict.INCONCLUSIVE if checked.baseline_fails else Verdict.AS_GOOD
        arm = checked.arm(trial) if checked else None
        return arm.verdict if arm else Verdict.NOT_CHECKED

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
        before, changed = self.space.baseline, self.space.changes(trial.config)
        return {name: (before.get(name), value) for name, value in changed.items()}


def assess(space: Space, measurements: Sequence[Measurement]) -> Outcome:
    """Of a search, and of its learning check."""
    trials = build_trials(space, [m for m in measurements if m.stage is not Stage.VERIFY])
    baseline = baseline_of(trials)
    chosen = picks(trials)
    eligible = [trial for trial in trials if trial.eligible]
    on_front = front([scores(trial.metrics, space.objectives) for trial in eligible])
    outcome = Outcome(
        space=space,
        trials=trials,
        baseline=baseline,
        front={eligible[index].number for index in on_front},
        picks=chosen,
        best_pick=best_pick(chosen, baseline) if baseline else None,
    )
    found = list(search_state(space, trials))
    if baseline and baseline.runs:
        runs = [m for m in measurements if m.stage is Stage.VERIFY]
        outcome = _with_learning(outcome, baseline, runs)
        if outcome.verification and runs:
            found += of_learning(space, outcome.verification)
        found += of_search(space, trials, baseline, outcome.best, chosen.get("fastest"))
    return replace(outcome, findings=[*found, *busy_machine(space, measurements)])


def assess_diagnosis(space: Space, measurements: Sequence[Measurement]) -> Outcome:
    trials = build_trials(space, [m for m in measurements if not m.variant][-1:])
    follow_ups = [m for m in measurements if m.variant]
    baseline = trials[0] if trials else None
    found = list(of_diagnosis(space, baseline, follow_ups)) if baseline and baseline.runs else []
    found += busy_machine(space, measurements)
    return Outcome(space, trials, baseline, set(), {}, None, found, follow_ups=follow_ups)


def _with_learning(outcome: Outcome, baseline: Trial, runs: Sequence[Measurement]) -> Outcome:
    space, trials, best = outcome.space, outcome.trials, outcome.best
    finalists = contenders(space, trials, baseline, best) if best and best is not baseline else []
    # A verdict stands when further searching has brought other finalists.
    trained, numbers = {space.key(run.config) for run in runs}, {t.number for t in finalists}
    earlier = [
        trial
        for trial in trials
        if trial.feasible and not trial.is_baseline and trial.number not in numbers
        if space.key(trial.config) in trained
    ]
    former = verification(space, baseline, earlier, runs).arms if earlier else []
    decided = [arm.trial for arm in former if arm.runs and arm.verdict is not Verdict.NOT_CHECKED]
    checked = verification(space, baseline, [*finalists, *decided], runs)
    chosen = dict(outcome.picks)
    if checked.arms and (soonest := fastest_to_target(checked)):
        chosen[TO_TARGET] = soonest
    barred = {arm.trial.number for arm in checked.arms if checked.speaks_against(arm)}
    if barred:  # speed has been seen to mislead here, so nothing goes by speed alone
        judged = {arm.trial.number for arm in checked.arms if arm.verdict != Verdict.NOT_CHECKED}
        barred |= {trial.number for trial in trials} - judged
    name = best_pick(chosen, baseline, barred)
    return replace(outcome, picks=chosen, best_pick=name, verification=checked)
