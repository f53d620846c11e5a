"""Applies the learning runs to a search's result: which picks stand, and which is soonest."""

from collections.abc import Sequence
from dataclasses import replace

from autotune.records import LearningMeasurement
from autotune.workflows.search.analysis import SearchResult
from autotune.workflows.search.picks import TO_TARGET, best_pick
from autotune.workflows.verify import verdicts
from autotune.workflows.verify.finalists import finalists_to_verify
from autotune.workflows.verify.verdicts import Verdict, Verification, compare_learning


def with_verification(
    result: SearchResult, runs: Sequence[LearningMeasurement]
) -> tuple[SearchResult, Verification | None]:
    """There is no verification without a working baseline."""
    experiment, trials, space = result.experiment, result.trials, result.experiment.space
    baseline, best = result.baseline, result.best
    if baseline is None or not baseline.runs:
        return result, None
    chosen = []
    if best and best is not baseline:
        chosen = finalists_to_verify(space, trials, baseline, best)
    # A trial keeps its verdict even if further searching has brought other finalists.
    trained = {space.key(run.config) for run in runs}
    trained -= {space.key(trial.config) for trial in (baseline, *chosen)}
    earlier = [trial for trial in trials if trial.feasible and space.key(trial.config) in trained]
    former = compare_learning(experiment, baseline, earlier, runs).arms
    chosen += [arm.trial for arm in former if arm.runs and arm.verdict is not Verdict.NOT_CHECKED]
    checked = compare_learning(experiment, baseline, chosen, runs)

    picks = dict(result.picks)
    if checked.arms and (soonest := verdicts.fastest_to_target(checked)):
        picks[TO_TARGET] = soonest
    barred = {arm.trial.number for arm in checked.arms if checked.looks_worse(arm)}
    if barred:  # speed has been seen to mislead here, so no unchecked trial is recommended
        judged = {arm.trial.number for arm in checked.arms if arm.verdict != Verdict.NOT_CHECKED}
        barred |= {trial.number for trial in trials} - judged
    return replace(result, picks=picks, best_pick=best_pick(picks, baseline, barred)), checked
