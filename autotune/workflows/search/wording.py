"""A search's result in words."""

from collections.abc import Sequence

from autotune.stats.intervals import Speedup
from autotune.text import figure, plural, sentences, times
from autotune.workflows.search.analysis import SearchResult
from autotune.workflows.search.findings.lost import loss_counts, lost_trials
from autotune.workflows.search.picks import BASELINE
from autotune.workflows.trials import Trial
from autotune.workflows.unmeasured import unguarded_ratios
from autotune.workflows.wording import Answer


def search_answer(result: SearchResult, baseline: Trial, is_unfinished: bool) -> Answer:
    answer, best = _speed_answer(result, baseline, is_unfinished), result.best
    if best and not best.is_baseline and (unseen := unguarded_ratios(result.experiment, baseline)):
        caveat = f"It may train less, since the guard could not see {' or '.join(unseen)}."
        answer = Answer(answer.headline, sentences(answer.detail, caveat))
    return with_losses(answer, result.trials)


def with_losses(answer: Answer, trials: Sequence[Trial]) -> Answer:
    """Adds the trials that failed, since the answer covers only the others."""
    if not (lost := lost_trials(trials)):
        return answer
    tried = plural(sum(not trial.exclusion for trial in trials), "trial")
    verb, which = ("was", "That config") if len(lost) == 1 else ("were", "Any of those configs")
    return Answer(
        f"{answer.headline} ({len(lost)} of {tried} {verb} lost)",
        f"{answer.detail} Of the trials, {loss_counts(lost)}. {which} may be faster.",
    )


def breach_words(baseline: Trial) -> str:
    """Says why the baseline is not feasible."""
    if all(constraint.unmeasured for constraint in baseline.constraints if constraint.excess > 0):
        return f"The baseline cannot be checked against a {baseline.reason}."
    return f"The baseline breaks a {baseline.reason}."


def _speed_answer(result: SearchResult, baseline: Trial, is_unfinished: bool) -> Answer:
    best = result.best
    if is_unfinished and result.best_pick in (None, BASELINE):
        after = f"after {plural(len(result.trials), 'trial')}"
        return Answer("Not finished", f"Nothing better than the baseline is confirmed {after}.")
    breach = breach_words(baseline)
    if best is None:
        met = "is known to meet" if any(t.unmeasured_limits for t in result.trials) else "met"
        return Answer("Nothing to recommend", f"No config {met} the limits. {breach}")
    if result.best_pick == BASELINE:
        return Answer("Keep what you have", _why_keep(result.trials, baseline))
    if (speedup := best.speedup) is None:
        headline = "The fastest config within the limits, not confirmed yet"
        return Answer(headline, f"{breach} Run the search again to confirm.")
    headline = f"{times(speedup.ratio)} as fast as the baseline"
    detail = (
        f"{figure(best.rate)} env steps/s, against {figure(baseline.rate)}: {times(speedup.ratio)} "
        f"{interval_words(speedup)}, over {speedup.rounds} rounds of fresh runs."
    )
    if result.best_pick == "efficient":
        headline = "The same speed on less hardware"
        detail += f" It takes {_hardware(best)}, against {_hardware(baseline)}."
    elif not baseline.feasible:
        headline = "The fastest config within the limits"
        detail += f" {breach}"
    return Answer(headline, detail)


def score_words(trial: Trial) -> str:
    objective = trial.objective
    return f"{figure(trial.metrics[objective.metric])} {objective.unit} (trial {trial.number})"


def interval_words(speedup: Speedup) -> str:
    return f"(95% interval {times(speedup.low)} to {times(speedup.high)})"


def _why_keep(trials: Sequence[Trial], baseline: Trial) -> str:
    rivals = [trial for trial in trials if trial.feasible and not trial.is_baseline]
    confirmed = [trial.speedup for trial in rivals if trial.speedup]
    if rivals and not any(trial.eligible for trial in rivals):
        return "Every other feasible trial was far slower."
    if len(trials) == 1:
        return "No other config was measured."
    if not confirmed:
        return "No other trial was feasible."
    top = max(confirmed, key=lambda speedup: speedup.ratio)
    return (
        f"Nothing beat the baseline's {figure(baseline.rate)} env steps/s beyond noise. "
        f"The best finalist ran at {times(top.ratio)} {interval_words(top)}."
    )


def _hardware(trial: Trial) -> str:
    cores, ram = figure(trial.metrics.get("cpu_cores")), figure(trial.metrics.get("ram_gib"))
    return f"{plural(trial.gpus, 'GPU')}, {cores} cores and {ram} GiB"
