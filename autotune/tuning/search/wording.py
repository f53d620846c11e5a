"""A search's result in words."""

from collections.abc import Sequence
from statistics import median

from autotune.agent.counters import BOUNDARY_INTERVAL_SEC
from autotune.analysis.answer import Answer
from autotune.analysis.measuring_findings import unguarded_ratios
from autotune.analysis.trials import Trial
from autotune.records.measurements import TRAINING_RATIOS
from autotune.records.text import figure, plural, sentences, settings, text, times
from autotune.space.roles import Role, guess_role
from autotune.space.space import Space
from autotune.stats.intervals import Speedup
from autotune.tuning.search.analysis import SearchResult
from autotune.tuning.search.findings.lost import loss_counts, lost_trials
from autotune.tuning.search.picks import BASELINE, TO_TARGET
from autotune.tuning.search.same_training import SAME_FACTOR, SAME_TRAINING, with_same_training

_STILL_DIFFERS = {
    Role.ENVS: "the count of envs that the data comes from",
    Role.WORKERS: "the count of actors",
    Role.ROLLOUT: "the length of each env's rollout",
    Role.REPLAY_THREADS: "how long a batch waits before it is used",
    Role.LEARNING_RATE: "the learning rate",
}
_WHOLE_CYCLE_SEC = 1.5 * BOUNDARY_INTERVAL_SEC  # a shorter one may stand for several
_OTHER_CYCLE = 1.25
_KEPT = "the baseline's updates and samples per env step"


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
    has_compared = any(trial.confirmed and not trial.is_baseline for trial in result.trials)
    is_cut_short = is_unfinished and not (result.experiment.request.budget.time and has_compared)
    if is_cut_short and result.best_pick in (None, BASELINE):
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
    headline = f"{times(speedup.ratio)} the env steps per second"
    detail = (
        f"{figure(best.rate)} env steps/s, against {figure(baseline.rate)}: {times(speedup.ratio)} "
        f"{interval_words(speedup)}, over {speedup.rounds} rounds of new runs."
    )
    if result.best_pick == "efficient":
        headline = "The same speed on less hardware"
        detail += f" It takes {_hardware(best)}, against {_hardware(baseline)}."
    elif not baseline.feasible:
        headline = "The fastest config within the limits"
        detail += f" {breach}"
    return Answer(headline, detail)


def same_training_words(result: SearchResult) -> str:
    """What the recommendation does to the training, and the pick that leaves that alone."""
    same, best, baseline = result.picks.get(SAME_TRAINING), result.best, result.baseline
    if not (best and baseline) or best.is_baseline or result.best_pick == TO_TARGET:
        return ""
    space, alike = result.experiment.space, with_same_training(result.trials)
    if best is same:
        return sentences(f"It keeps {_KEPT}.", _differences(space, best, baseline))
    safer = ""
    if same and same.speedup and not same.is_baseline:
        changes = settings(space.changed_settings(same.config))
        safer = (
            f"The pick {SAME_TRAINING} keeps {_KEPT}, and has {times(same.speedup.ratio)} the env "
            f"steps per second {interval_words(same.speedup)}: {changes}. "
            f"{_differences(space, same, baseline)}"
        )
    elif same and any(trial.eligible and not trial.is_baseline for trial in alike):
        safer = f"No trial that keeps {_KEPT} was surely faster than the baseline."
    elif same:
        safer = f"No other config that keeps {_KEPT} was measured in full."
    elif alike:
        safer = f"The fastest trial that keeps {_KEPT} has not been confirmed."
    return sentences(_training_change(best, baseline), safer.strip())


def _training_change(trial: Trial, baseline: Trial) -> str:
    multiples = {
        name.removesuffix("_per_step"): trial.ratios[name] / baseline.ratios[name]
        for name in TRAINING_RATIOS
        if trial.ratios.get(name) and baseline.ratios.get(name)
    }
    if all(1 / SAME_FACTOR <= own <= SAME_FACTOR for own in multiples.values()):
        return ""
    amounts = " and ".join(f"{times(own)} the {noun}" for noun, own in multiples.items())
    doubt = ", so it may need more steps to learn" if min(multiples.values()) < 1 else ""
    return f"For each env step it has {amounts} of the baseline{doubt}."


def _differences(space: Space, trial: Trial, baseline: Trial) -> str:
    """What can change the learning although the updates and the samples are the same."""
    found = [
        f"{_STILL_DIFFERS[role]} ({name} {text(baseline.config[name])} to {text(value)})"
        for name, value in space.changes(trial.config).items()
        if (role := guess_role(name).role) in _STILL_DIFFERS and name in baseline.config
    ]
    own, theirs = (_cycle_steps(each) for each in (trial, baseline))
    if own and theirs and max(own / theirs, theirs / own) >= _OTHER_CYCLE:
        found.append(f"the env steps from one round of updates to the next ({theirs:,} to {own:,})")
    return f"What still differs: {'; '.join(found)}." if found else ""


def _cycle_steps(trial: Trial) -> int | None:
    """None for cycles so short that a trainer reports only some of their boundaries."""
    lines = [run.timeline for run in trial.runs if run.timeline]
    steps = median(line.cycle_steps for line in lines) if lines else 0
    return round(steps) if steps >= _WHOLE_CYCLE_SEC * trial.rate else None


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
