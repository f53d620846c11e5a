"""The search for the time to a target in words: its progress and its answer."""

import math
import re
from statistics import median

from autotune.analysis.answer import Answer
from autotune.records.measurements import TIME, Ending, LearningMeasurement
from autotune.records.text import (
    duration,
    figure,
    percent,
    plural,
    sentences,
    settings,
    times,
    trial_list,
)
from autotune.tuning.search.wording import breach_words, with_losses
from autotune.tuning.target.analysis import TargetResult
from autotune.tuning.target.curves import best_return, late_return, trained_sec
from autotune.tuning.target.history import History
from autotune.tuning.target.pilot import can_go_on
from autotune.tuning.target.schedule import Planned, Purpose
from autotune.tuning.verify.verdicts import Arm, Verdict

# Budgets in multiples of what a run of the baseline to the target takes.
_GOOD_BUDGET, _TIGHT_BUDGET = 20, 10
# How trainers name the length of a whole run. A name such as num_steps may also mean a rollout.
_TOTAL_STEPS = re.compile(
    r"(?:total[-_]?(?:time|env)?[-_]?steps|\b(?:n[-_])?timesteps)[\s=:]+([\d_.e]+)"
)


def time_flag(seconds: float) -> str:
    """A value for --time, rounded up."""
    if seconds > 3 * 3600:
        return f"{math.ceil(seconds / 3600)}h"
    return f"{math.ceil(seconds / 60)}m" if seconds > 60 else f"{math.ceil(seconds / 5) * 5}s"


def good_budget_sec(history: History, baseline_sec: float) -> float:
    """A start counts in full unless later runs have shown that it gets quicker."""
    assert history.pilot
    start_sec = history.startup_sec if history.runs[1:] else history.pilot.learning.startup_sec
    return max(_GOOD_BUDGET * (baseline_sec + (start_sec or 0.0)), 2 * history.budget_sec)


def is_tight(history: History) -> bool:
    return history.budget_sec < _TIGHT_BUDGET * (history.baseline_sec + history.startup_sec)


def opening(history: History) -> str:
    goal = "a target that the budget can afford"
    if history.target is not None:
        goal = f"a return of {figure(history.target)}"
    budget = f"The budget is {duration(history.budget_sec)}"
    if history.spent_sec:
        budget += f", of which {duration(history.spent_sec)} are spent"
    elif not history.experiment.request.budget.time:
        budget += ", unless you give --time"
    return f"Searching for the least time to {goal}. {budget}."


def baseline_needs(history: History) -> str:
    assert history.pilot
    if seconds := history.time_of(history.pilot):
        return f"The baseline needs about {duration(seconds)} to the target"
    return f"The baseline needs over {duration(trained_sec(history.pilot.learning))} to the target"


def after_pilot(history: History) -> str:
    words = [coverage(history), f"{baseline_needs(history)}."]
    if is_tight(history):
        enough = time_flag(good_budget_sec(history, history.baseline_sec))
        words.append(f"The budget leaves little for tuning and for the test: {enough} would do.")
    return sentences(*words)


def coverage(history: History) -> str:
    """Which part of a real run an automatic target covers. Empty for a target that was given."""
    pilot, target = history.pilot, history.target
    if not history.is_automatic or pilot is None or target is None:
        return ""
    steps = next((at for _, at, level in pilot.learning.curve if level >= target), 0)
    part = f"the first {steps:,} env steps of your run"
    if total := _total_steps(history):
        part += f", or {percent(min(steps / total, 1))} of its {total:,}"
    rest = ", and says nothing of the rest. A larger budget in a new folder buys a higher one."
    if pilot.learning.ending is Ending.FINISHED:
        rest = "."
    return f"The target, a return of {figure(target)}, covers {part}{rest}"


def _total_steps(history: History) -> int | None:
    """Known if the baseline ran to its end, or if the command or a value names them."""
    assert history.pilot
    if history.pilot.learning.ending is Ending.FINISHED:
        return history.pilot.learning.steps
    command = " ".join(history.experiment.request.command or ())
    values = settings(history.space.shared_values(history.space.baseline))
    try:
        match = _TOTAL_STEPS.search(f"{command} {values}".lower())
        return round(float(match[1])) if match else None
    except (ValueError, OverflowError):
        return None


def run_label(history: History, planned: Planned) -> str:
    name = history.trial_of(planned.config).name if history.runs_of(planned.config) else ""
    if planned.purpose is Purpose.PILOT:
        return "pilot, baseline"
    if planned.purpose in (Purpose.SPEED, Purpose.TUNE):
        return name or "a new trial"
    return f"{planned.purpose.value}, {name}"


def run_line(history: History, planned: Planned, run: LearningMeasurement) -> str:
    """The line of progress for a run that has just been stored."""
    is_new = planned.purpose in (Purpose.SPEED, Purpose.TUNE)
    changes = history.space.changes(run.config) if is_new else {}
    knobs = {name: value for name, value in changes.items() if name in history.space.knobs}
    trial = history.trial_of(run.config) if history.runs_of(run.config) else None
    reason = run.reason or (trial and not trial.is_baseline and trial.reason)
    notes = filter(None, [reason, run.disturbance, run.node and f"on {run.node}"])
    line = f"{run_label(history, planned) + ':':<18} {_run_words(run)}  {settings(knobs)}".rstrip()
    return line + "".join(f"  ({note})" for note in notes)


def _run_words(run: LearningMeasurement) -> str:
    learning = run.learning
    if not run.ok:
        return run.status.value
    if learning.goal.speed_only and learning.ending is not Ending.REACHED:
        rate = run.speed.rate if run.speed else learning.steps / learning.seconds
        return f"{figure(rate)} steps/s"
    after = f"after {duration(trained_sec(learning))}"
    if learning.ending is Ending.REACHED:
        words = f"reached the target in {duration(learning.seconds)}"
        late = f", and had {figure(late_return(learning))} {after}"
        return words + late if trained_sec(learning) > 1.2 * learning.seconds else words
    best = best_return(learning)
    level = "with too few episodes" if best is None else f"at {figure(best)}"
    return f"{'ended' if learning.ending is Ending.FINISHED else 'stopped'} {level} {after}"


def target_answer(result: TargetResult) -> Answer:
    return with_losses(_answer(result), result.search.trials)


def _answer(result: TargetResult) -> Answer:
    history, arm, baseline = result.history, result.finalist, result.search.baseline
    assert baseline
    if result.winner:
        return _sooner(result, result.winner)
    if not result.is_finished:
        spent = f"{duration(history.spent_sec)} of {duration(history.budget_sec)} are spent"
        return Answer("Not finished", f"{spent}, and no config has been tested to the end.")
    keep = "Keep what you have" if baseline.feasible else "Nothing to recommend"
    breach = "" if baseline.feasible else breach_words(baseline)
    if not can_go_on(history):
        if any(not trial.is_baseline for trial in history.trials):
            return Answer("Nothing was tuned", "No config came near the target in the time.")
        return Answer("Nothing was tuned", "The search ended after the baseline's pilot run.")
    goal = f"a return of {figure(history.target)}"
    if arm is None:
        detail = _why_untested(result, goal)
    elif not arm.trial.feasible:
        detail = f"The finalist, {arm.trial.name}, was ruled out: {arm.trial.reason}."
    else:
        detail = (
            f"Nothing is surely sooner to {goal}. The finalist was {arm.trial.name}. "
            f"{_test_words(result, arm)}"
        )
    return Answer(keep, sentences(detail, breach))


def _why_untested(result: TargetResult, goal: str) -> str:
    others = [trial for trial in result.search.trials if not trial.is_baseline]
    if hopeful := result.hopeful:
        return (
            f"In tuning, {hopeful.name} reached {goal} in {duration(hopeful.metrics[TIME])}, but "
            "no time was left to test it."
        )
    if not others:
        return "No other config was tried."
    ruled_out = [trial.number for trial in others if not trial.feasible and not trial.failure]
    if not ruled_out:
        return f"No config that was tried looked sooner to {goal}."
    return (
        f"No feasible config looked sooner to {goal}. trials.csv says what ruled out "
        f"{trial_list(ruled_out)}."
    )


def _sooner(result: TargetResult, arm: Arm) -> Answer:
    history, (low, high) = result.history, arm.ratio.estimate
    goal, baseline = f"a return of {figure(history.target)}", result.search.baseline
    assert baseline
    headline = f"The soonest to {goal} within the limits"
    if arm.verdict is Verdict.AS_GOOD:
        headline = f"{times(1 / high)} sooner to {goal}{'' if low == high else ', or more'}"
    payback = f"The search took {duration(history.spent_sec)}"
    if runs := result.payback_runs:
        payback += (
            f", which {plural(runs, 'run')} to this target {'repay' if runs > 1 else 'repays'}"
        )
    breach = "" if baseline.feasible else breach_words(baseline)
    detail = sentences(_test_words(result, arm), f"{payback}.", coverage(history), breach)
    return Answer(headline, detail)


def _test_words(result: TargetResult, arm: Arm) -> str:
    assert result.test
    if not result.test.baseline.runs:
        own = f"On seeds that chose nothing it took {_median_words(arm)}." if arm.runs else ""
        return sentences(own, "No time was left to test it against the baseline.")
    own, theirs = _median_words(arm), _median_words(result.test.baseline)
    words = f"On seeds that chose nothing it took {own}, and the baseline {theirs}."
    if (speedup := arm.trial.speedup) and speedup.low:
        most = f"to {times(speedup.high)}" if speedup.high < math.inf else "or more"
        words += f" The 90% interval of the speed-up is {times(speedup.low)} {most}."
    if extra_sec := result.extra_start_sec:
        words += f" It also takes {duration(extra_sec)} longer to start, which counts against it."
    return sentences(words, _pilot_words(result.history, result.test.baseline))


def _pilot_words(history: History, baseline: Arm) -> str:
    """Where the test cut the baseline's runs short, the pilot says more of its time."""
    if history.pilot is None or baseline.median_of("seconds") is not None:
        return ""
    pilot = "The baseline's pilot run, which is no part of that,"
    if seconds := history.time_of(history.pilot):
        return f"{pilot} took {duration(seconds)}."
    seconds = trained_sec(history.pilot.learning)
    is_longest = all(seconds > trained_sec(run) for run in baseline.learnings)
    return f"{pilot} had not got there after {duration(seconds)}." if is_longest else ""


def _median_words(arm: Arm) -> str:
    seeds = plural(len(arm.runs), "seed")
    if seconds := arm.median_of("seconds"):
        missed = f", of which {len(arm.missed)} did not get there" if arm.missed else ""
        return f"{duration(seconds)} (the median of {seeds}{missed})"
    least_sec = median(run.seconds for run in arm.learnings)
    return f"over {duration(least_sec)} (it had not got there on {len(arm.missed)} of {seeds})"


def past_target_note(result: TargetResult) -> str:
    """What is known of how the recommended config goes on learning."""
    past = result.past_target
    if result.winner is None or past is None:
        return ""
    return (
        f"Past the target: after {duration(past.seconds)} it had a return of "
        f"{figure(past.own_return)}, and the baseline {figure(past.baseline_return)}. Nothing is "
        "known of longer runs."
    )
