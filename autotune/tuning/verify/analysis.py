"""Applies the learning runs to a search's result: which picks stand, and which is soonest."""

from collections.abc import Sequence
from dataclasses import replace

from autotune.analysis.trials import Trial
from autotune.records.measurements import LearningMeasurement
from autotune.space.space import Space
from autotune.tuning.search.analysis import SearchResult, TimeToTarget
from autotune.tuning.search.picks import TO_TARGET, best_pick
from autotune.tuning.verify import verdicts
from autotune.tuning.verify.finalists import (
    MAX_FURTHER_FINALISTS,
    finalists_to_verify,
    further_finalists,
)
from autotune.tuning.verify.scaling import scaled_copies
from autotune.tuning.verify.verdicts import (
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

    # A release that wrote format 1 scaled no rates, and its result stands until verify runs again.
    is_earlier = bool(runs) and all(run.learning.goal.smoothing == 1 for run in runs)

    def with_copies(finalists: Sequence[Trial]) -> list[Trial]:
        if is_earlier and uses_outdated:
            return list(finalists)
        copies = [c for t in finalists for c in scaled_copies(experiment, trials, baseline, t)]
        return _each_once(space, [*finalists, *copies])

    def compare(finalists: Sequence[Trial]) -> Verification:
        return compare_learning(experiment, baseline, finalists, runs, current)

    chosen = []
    if best and best is not baseline:
        chosen = finalists_to_verify(space, trials, baseline, best)
    most = len(chosen) + MAX_FURTHER_FINALISTS
    while compare(to_check := with_copies(chosen)).rules_out_all and len(chosen) < most:
        if not (further := further_finalists(trials, baseline, to_check)):
            break
        chosen += further
    # A trial keeps its verdict even if further searching has brought other finalists.
    trained = {space.key(run.config) for run in runs} - {space.baseline_key}
    former = compare(
        with_copies([t for t in trials if t.feasible and space.key(t.config) in trained])
    )
    to_check += [a.trial for a in former.arms if a.runs and a.verdict is not Verdict.NOT_CHECKED]
    checked = compare(_each_once(space, to_check))
    checked = replace(checked, is_stale=0 < result.stale_learning_runs == len(runs))

    picks = dict(result.picks)
    if checked.arms and (soonest := verdicts.fastest_to_target(checked)):
        picks[TO_TARGET] = soonest
    unscaled = [arm for arm in checked.arms if not arm.trial.rate_factor]
    barred = {arm.trial.number for arm in unscaled if checked.looks_worse(arm)}
    if barred:  # speed has been seen to mislead here, so no unchecked trial is recommended
        judged = {arm.trial.number for arm in unscaled if arm.verdict != Verdict.NOT_CHECKED}
        barred |= {trial.number for trial in trials} - judged
    name, times = best_pick(picks, baseline, barred), _times_to_target(trials, checked)
    return replace(result, picks=picks, best_pick=name, times_to_target=times), checked


def _each_once(space: Space, trials: Sequence[Trial]) -> list[Trial]:
    """Finalists that differ only in their learning rate have the same scaled copies."""
    by_config: dict[str, Trial] = {}
    for trial in trials:
        by_config.setdefault(space.key(trial.config), trial)
    return list(by_config.values())


def _times_to_target(trials: Sequence[Trial], checked: Verification) -> tuple[TimeToTarget, ...]:
    if not checked.arms or not checked.is_done or checked.is_futile:
        return ()
    finalists = (
        TimeToTarget(trials[arm.trial.number], *arm.ratio.estimate, checked.looks_worse(arm))
        for arm in checked.arms
    )
    return TimeToTarget(checked.baseline.trial, 1.0, 1.0, is_worse=False), *finalists
