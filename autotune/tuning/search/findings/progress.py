"""Findings about how far a search has come, and what keeps its result from meaning much."""

from collections.abc import Iterator, Sequence

from autotune.analysis.finding import Finding
from autotune.analysis.measuring_findings import limit_not_measured, training_not_measured
from autotune.analysis.trials import Trial, baseline_of
from autotune.records.text import plural
from autotune.space.experiment import Experiment
from autotune.tuning.search.baseline_change import stale_trials
from autotune.tuning.search.findings.changed import baseline_changed
from autotune.tuning.search.findings.lost import advice_on_retries, trials_lost
from autotune.tuning.search.picks import finalists
from autotune.tuning.search.rounds import unsettled
from autotune.tuning.search.trial_budget import SAME_FAILURES, common_failure, trials_to_go


def progress_findings(experiment: Experiment, trials: Sequence[Trial]) -> Iterator[Finding]:
    if (baseline := baseline_of(trials)) and baseline.runs:
        yield from training_not_measured(experiment, baseline)
        yield from baseline_changed(trials, baseline)
    yield from limit_not_measured(experiment, trials)
    yield from list(_all_trials_failed(trials)) or trials_lost(trials)
    if baseline and baseline.runs:
        yield from unfinished(experiment, trials)
    yield from _budget_spent_elsewhere(experiment.request.budget.most_trials, trials)


def _all_trials_failed(trials: Sequence[Trial]) -> Iterator[Finding]:
    count = sum(not trial.is_baseline and not trial.exclusion for trial in trials)
    if count > 1 and (latest := common_failure(trials)) and latest.failure:
        early = " The search stops early when that happens." if count >= SAME_FAILURES else ""
        advice = advice_on_retries([latest]) or (
            "A failed config is not tried again in its folder: edit the space, or fix the trainer "
            "and search with a new --out."
        )
        yield Finding(
            "all_trials_failed",
            f"All {count} trials besides the baseline failed the same way: "
            f"{latest.reason.rstrip('.')}.{early} See {latest.failure.log}. {advice}",
            {"trials": count, "log": latest.failure.log},
        )


def unfinished(experiment: Experiment, trials: Sequence[Trial]) -> Iterator[Finding]:
    if (baseline := baseline_of(trials)) is None:
        return
    gave_up = len(trials) > SAME_FAILURES and common_failure(trials)
    budget, chosen = experiment.request.budget, finalists(trials)
    # Unless the user gave their number, no trials are owed once exploration has ended.
    has_ended = budget.trials is None or (budget.trials == "auto" and baseline.rounds)
    to_go = 0 if gave_up or (has_ended and len(trials) > 1) else trials_to_go(experiment, trials)
    unconfirmed = len(unsettled(baseline, chosen))
    if budget.time and chosen and chosen[0].confirmed:  # as far as the time allowed
        unconfirmed = 0
    left = []
    if to_go:
        left.append(f"{'up to ' * (budget.trials == 'auto')}{plural(to_go, 'trial')} to explore")
    if stale := stale_trials(trials):
        left.append(f"{plural(len(stale), 'trial')} to measure again")
    if unconfirmed:
        left.append(f"{plural(unconfirmed, 'finalist')} to confirm")
    if left:
        message = f"The search has {' and '.join(left)}. Run it again to go on."
        yield Finding("unfinished", message, {"trials_left": to_go, "finalists_left": unconfirmed})


def _budget_spent_elsewhere(budget: int | None, trials: Sequence[Trial]) -> Iterator[Finding]:
    excluded = sum(bool(trial.exclusion) for trial in trials)
    if budget and len(trials) >= budget and 2 * excluded >= len(trials):
        yield Finding(
            "budget_spent_elsewhere",
            f"{excluded} of the {len(trials)} trials are no longer part of the space, but still "
            f"count against budget.trials. To search the current space, run with --trials "
            f"{budget + excluded}.",
            {"excluded_trials": excluded, "trials": len(trials)},
        )
