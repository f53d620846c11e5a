"""How far a search has come, and what keeps its result from meaning much."""

from collections.abc import Iterator, Sequence

from autotune.analysis.findings.finding import Finding
from autotune.analysis.picks import finalists
from autotune.analysis.trials import SAME_FAILURES, Trial, common_failure, trials_to_go
from autotune.records import TRAINING_RATIOS
from autotune.space.space import Space

UNFINISHED = "unfinished"


def search_state(space: Space, trials: Sequence[Trial]) -> Iterator[Finding]:
    yield from _training_not_measured(space, trials)
    yield from _all_trials_failed(trials)
    yield from _unfinished(space, trials)
    yield from _budget_spent_elsewhere(space, trials)


def _training_not_measured(space: Space, trials: Sequence[Trial]) -> Iterator[Finding]:
    baseline = next((trial for trial in trials if trial.is_baseline and trial.runs), None)
    if baseline is None or space.declared_ratios(space.baseline):
        return
    if not any(ratio in baseline.metrics for ratio in TRAINING_RATIOS):
        remedy = "Call meter.update(batch_size) after each update"
        if space.request.command:
            remedy = "Give progress a pattern for updates (auto sees only torch's optimisers)"
        yield Finding(
            "training_not_measured",
            "The baseline reported no gradient update, so a config may be faster only because it "
            f"trains less. {remedy}, or state "
            "samples_per_step under derived. If updates start late, set measure.warmup_steps.",
        )


def _all_trials_failed(trials: Sequence[Trial]) -> Iterator[Finding]:
    if (latest := common_failure(trials)) and latest.failure:
        count = sum(not trial.is_baseline and not trial.exclusion for trial in trials)
        if count > 1:
            early = " The search stops early when that happens." if count >= SAME_FAILURES else ""
            yield Finding(
                "all_trials_failed",
                f"All {count} trials besides the baseline failed the same way: "
                f"{latest.reason.rstrip('.')}.{early} See {latest.failure.log}. A failed "
                "config is not tried again in its folder: edit the space, or mend the trainer "
                "and search with a new --out.",
            )


def _unfinished(space: Space, trials: Sequence[Trial]) -> Iterator[Finding]:
    if not any(trial.is_baseline and trial.runs for trial in trials):
        return
    stopped = len(trials) > SAME_FAILURES and common_failure(trials)
    # With no count of trials, time alone ends exploration, and that is as it was asked.
    open_ended = space.request.budget.trials is None and len(trials) > 1
    to_go = 0 if stopped or open_ended else trials_to_go(space, trials)
    unconfirmed = sum(not trial.confirmed for trial in finalists(trials))
    left = [f"{to_go:,} trial(s) to explore"] * bool(to_go)
    left += [f"{unconfirmed} finalist(s) to confirm"] * bool(unconfirmed)
    if left:
        yield Finding(UNFINISHED, f"The search has {' and '.join(left)}. Run it again to go on.")


def _budget_spent_elsewhere(space: Space, trials: Sequence[Trial]) -> Iterator[Finding]:
    budget, retired = space.request.budget.trials, sum(bool(trial.exclusion) for trial in trials)
    if budget and len(trials) >= budget and 2 * retired >= len(trials):
        yield Finding(
            "budget_spent_elsewhere",
            f"{retired} of the {len(trials)} trials are no longer part of the space, but still "
            f"count against budget.trials. To search today's space, run with --trials "
            f"{budget + retired}.",
        )
