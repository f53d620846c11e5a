"""The finding that the baseline's speed has changed, between invocations or between rounds."""

from collections.abc import Iterator, Sequence

from autotune.records import SpeedMeasurement
from autotune.stats.intervals import MIN_ROUNDS, geometric_mean, means_differ
from autotune.text import figure, plural
from autotune.workflows.finding import Finding
from autotune.workflows.search.baseline_change import (
    FALSE_ALARM_CHANCE,
    is_check,
    log_rates,
    seem_to_differ,
    stale_trials,
)
from autotune.workflows.trials import Trial

_CAUSES = "A library, a data file or the machine's load may have changed."


def baseline_changed(trials: Sequence[Trial], baseline: Trial) -> Iterator[Finding]:
    checks = [run for run in baseline.explored if is_check(run)]
    if split := _split_rounds(baseline):
        yield _finding(
            *split,
            "A speed-up compares only runs of the same round, but the trials were ranked on runs "
            "from different times. To rank them anew, search with a new --out.",
        )
    elif checks and (earlier := [r for r in baseline.stale_runs if r.node == checks[0].node]):
        advice = "The trials were measured again, and their earlier runs do not count."
        if stale := stale_trials(trials):
            advice = (
                f"{plural(len(stale), 'trial')} from before cannot be picked until measured again."
            )
        yield _finding(earlier, checks, advice)


def _split_rounds(baseline: Trial) -> tuple[list[SpeedMeasurement], list[SpeedMeasurement]] | None:
    """One node's rounds before and after a change in speed, if there was one."""
    for node in sorted({run.node for run in baseline.rounds.values()}):
        runs = [run for run in baseline.rounds.values() if run.node == node]
        cuts = range(MIN_ROUNDS, len(runs) - MIN_ROUNDS + 1)
        for earlier, later in ((runs[:cut], runs[cut:]) for cut in cuts):
            logs, alpha = (log_rates(earlier), log_rates(later)), FALSE_ALARM_CHANCE / len(cuts)
            if seem_to_differ(earlier, later) and means_differ(*logs, (), alpha):
                return earlier, later
    return None


def _finding(
    earlier: Sequence[SpeedMeasurement], later: Sequence[SpeedMeasurement], advice: str
) -> Finding:
    before, after = (geometric_mean([run.rate for run in runs])[0] for runs in (earlier, later))
    return Finding(
        "baseline_changed",
        f"The baseline's speed has changed beyond noise, from {figure(before)} env steps/s in "
        f"{plural(len(earlier), 'earlier run')} to {figure(after)} in {len(later)} later ones. "
        f"{_CAUSES} {advice}",
        {"rate_before": before, "rate_after": after},
    )
