"""Applies the learning runs to a search's result: which picks stand, and which is soonest."""

from collections.abc import Sequence
from dataclasses import replace

from autotune.records import LearningMeasurement
from autotune.workflows.search.analysis import SearchResult
from autotune.workflows.search.picks import TO_TARGET, best_pick
from autotune.workflows.trials import Trial
from autotune.workflows.verify import verdicts
from autotune.workflows.verify.finalists import (
    MAX_FURTHER_FINALISTS,
    finalists_to_verify,
    further_finalists,
)
from autotune.workflows.verify.verdicts import (
    Verdict,
    Verification,
    compare_learning,
    has_biased_returns,
)


def with_verification(
    result: SearchResult, runs: Sequence[LearningMeasurement], uses_outdated: bool = True
) -> tuple[SearchResult, Verification | None]:
    """There is no verification without a working baseline.

    Outdated runs stand until a newer one has been made, unless ``uses_outdated`` is false.
    """
    experiment, trials, space = result.experiment, result.trials, result.experiment.space
    baseline, best = result.baseline, result.best
    if baseline is None or not baseline.runs:
        return result, None
    current = [
        run for run in runs[result.stale_learning_runs :] if not has_biased_returns(experiment, run)
    ]
    if uses_outdated and not current:
        current = list(runs)

    def compare(finalists: Sequence[Trial]) -> Verification:
        return compare_learning(experiment, baseline, finalists, runs, current)

    chosen = []
    if best and best is not baseline:
        chosen = finalists_to_verify(space, trials, baseline, best)
    most = len(chosen) + MAX_FURTHER_FINALISTS
    while len(chosen) < most and compare(chosen).rules_out_all:
        if not (further := further_finalists(trials, baseline, chosen)):
            break
        chosen += further
    # A trial keeps its verdict even if further searching has brought other finalists.
    trained = {space.key(run.config) for run in runs}
    trained -= {space.key(trial.config) for trial in (baseline, *chosen)}
    former = compare([t for t in trials if t.feasible and space.key(t.config) in trained]).arms
    chosen += [arm.trial for arm in former if arm.runs and arm.verdict is not Verdict.NOT_CHECKED]
    checked = replace(compare(chosen), is_stale=0 < result.stale_learning_runs == len(runs))

    picks = dict(result.picks)
    if checked.arms and (soonest := verdicts.fastest_to_target(checked)):
        picks[TO_TARGET] = soonest
    barred = {arm.trial.number for arm in checked.arms if checked.looks_worse(arm)}
    if barred:  # speed has been seen to mislead here, so no unchecked trial is recommended
        judged = {arm.trial.number for arm in checked.arms if arm.verdict != Verdict.NOT_CHECKED}
        barred |= {trial.number for trial in trials} - judged
    return replace(result, picks=picks, best_pick=best_pick(picks, baseline, barred)), checked
