"""The finding that the baseline's speed has changed, between invocations or between rounds."""

from collections.abc import Iterator, Sequence

from autotune.analysis.finding import Finding
from autotune.analysis.trials import Trial
from autotune.records.text import figure, plural
from autotune.stats.intervals import MIN_ROUNDS, geometric_mean
from autotune.tuning.search.baseline_change import change_point, is_check, stale_trials

_CAUSES = "A library, a data file or the machine's load may have changed."


def baseline_changed(trials: Sequence[Trial], baseline: Trial) -> Iterator[Finding]:
    checks = [run for run in baseline.explored if is_check(run)]
    if in_rounds := changed_midway(
        [(run.node, run.rate) for run in baseline.rounds.values()],
        MIN_ROUNDS,
        "A speed-up compares only runs of the same round, but the trials were ranked on runs from "
        "different times. To rank them anew, search with a new --out.",
    ):
        yield in_rounds
    elif checks and (earlier := [r.rate for r in baseline.stale_runs if r.node == checks[0].node]):
        advice = "The trials were measured again, and their earlier runs do not count."
        if stale := stale_trials(trials):
            advice = (
                f"{plural(len(stale), 'trial')} from before cannot be picked until measured again."
            )
        yield _finding(earlier, [run.rate for run in checks], advice)


def changed_midway(
    runs: Sequence[tuple[str, float]], least_runs: int, advice: str
) -> Finding | None:
    """``runs`` are the node and the rate of the baseline's runs, in the order they were made."""
    for node in sorted({node for node, _ in runs}):
        rates = [rate for own, rate in runs if own == node]
        if cut := change_point(rates, least_runs):
            return _finding(rates[:cut], rates[cut:], advice)
    return None


def _finding(earlier: Sequence[float], later: Sequence[float], advice: str) -> Finding:
    before, after = (geometric_mean(rates)[0] for rates in (earlier, later))
    return Finding(
        "baseline_changed",
        f"The baseline's speed has changed beyond noise, from {figure(before)} env steps/s in "
        f"{plural(len(earlier), 'earlier run')} to {figure(after)} in "
        f"{plural(len(later), 'later run')}. {_CAUSES} {advice}",
        {"rate_before": before, "rate_after": after},
    )
