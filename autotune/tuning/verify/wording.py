"""Verify's result in words. A few seeds prove little, and the words must not claim more."""

import math
from collections.abc import Iterator, Sequence

from autotune.analysis.answer import Answer
from autotune.analysis.trials import Trial
from autotune.records.measurements import Ending, LearningMeasurement
from autotune.records.text import duration, figure, percent, times, trial_list
from autotune.tuning.search.analysis import SearchResult
from autotune.tuning.search.picks import BASELINE, TO_TARGET
from autotune.tuning.search.wording import breach_words, interval_words, with_losses
from autotune.tuning.verify import verdicts
from autotune.tuning.verify.finalists import further_finalists
from autotune.tuning.verify.verdicts import Arm, Verdict, Verification

NOT_CHECKED = (
    "Learning was not checked: only speed was measured. Run `autotune verify` on this folder "
    "before you rely on a new config."
)
# Verdicts go by time. Needing this many times the env steps is mentioned, as steps may be costly.
_MORE_STEPS = 1.5
COLUMNS = ("learning", "reached", "time", "time ratio (90%)", "env steps")


def verify_answer(result: SearchResult, checked: Verification) -> Answer | None:
    """None if the learning runs do not change the search's own answer."""
    answer = _learning_answer(result, checked)
    return with_losses(answer, result.trials) if answer else None


def _learning_answer(result: SearchResult, checked: Verification) -> Answer | None:
    if result.best_pick == TO_TARGET:
        return _sooner(result, checked)
    worse = [arm for arm in checked.arms if checked.looks_worse(arm) and not arm.trial.rate_factor]
    if result.best_pick not in (None, BASELINE) or not worse:
        return None
    names = trial_list([arm.trial.number for arm in worse])
    if not checked.is_done:
        detail = f"So far, {names} fell behind the baseline. Run verify again to finish."
        return Answer("Not finished", detail)
    how = "learned" if all(arm.verdict is Verdict.WORSE for arm in worse) else "seemed to learn"
    detail = f"{names.capitalize()} passed the search, but {how} worse than the baseline."
    if any(arm.trial.rate_factor for arm in checked.arms):
        detail += " None is known to reach the target sooner with its learning rate scaled."
    if further_finalists(result.trials, checked.baseline.trial, [a.trial for a in checked.arms]):
        detail += (
            " Other fast trials were not checked. To reach them, remove the values that did harm "
            "from the space, and search and verify again."
        )
    return Answer("Keep what you have" if result.best else "Nothing to recommend", detail)


def _sooner(result: SearchResult, checked: Verification) -> Answer:
    best = result.picks[TO_TARGET]
    arm = checked.arm(best)
    assert arm
    low, high = arm.ratio.estimate
    goal = f"a return of {figure(checked.target)}"
    headline = f"The soonest to {goal} within the limits"
    if high < 1:
        headline = f"{'' if low == high else 'At least '}{times(1 / high)} sooner to {goal}"
    if high < 1 <= arm.ratio.interval[1]:
        headline += ", but not beyond doubt"
    own, theirs = (each.median_of("seconds") for each in (arm, checked.baseline))
    detail = []
    if own and theirs:
        detail.append(
            f"{figure(own)} s in the median, against {figure(theirs)} s; the factor is the median "
            "over all pairs of runs."
        )
    if best.rate_factor:
        detail.append(_scaling_words(best.rate_factor, result.trials[best.number]))
    elif speedup := best.speedup:
        detail.append(
            f"Its env steps/s are {times(speedup.ratio)} the baseline's {interval_words(speedup)}."
        )
    if not checked.baseline.trial.feasible:
        detail.append(breach_words(checked.baseline.trial))
    return Answer(headline, " ".join(detail))


def _scaling_words(factor: float, unscaled: Trial) -> str:
    words = (
        f"It is {unscaled.name} with {factor:g} times the baseline's learning rate. Its speed was "
        "not measured separately"
    )
    if (speedup := unscaled.speedup) is None:
        return f"{words}."
    return (
        f"{words}; {unscaled.name} itself has {times(speedup.ratio)} the baseline's env steps/s "
        f"{interval_words(speedup)}."
    )


def finalist_list(trials: Sequence[Trial]) -> str:
    """Names a trial once, whatever the number of its scaled copies."""
    return trial_list(list(dict.fromkeys(trial.number for trial in trials)))


def scaling_notices(finalists: Sequence[Trial], unscalable: Sequence[Trial]) -> Iterator[str]:
    copies = [trial for trial in finalists if trial.rate_factor]
    for number in dict.fromkeys(trial.number for trial in copies):
        own = [trial for trial in copies if trial.number == number]
        factors = " and ".join(f"{trial.rate_factor:g}" for trial in own)
        yield (
            f"Trial {number} makes larger or fewer updates, so it is also tried with {factors} "
            f'times the baseline\'s learning rate, shown as "{own[-1].name}".'
        )
    if unscalable:
        yield (
            f"The larger or fewer updates of {finalist_list(unscalable)} may need a higher "
            "learning rate. To have that tried too, pass the trainer its rate as a fixed value "
            "named lr, and search with a new --out."
        )


def learning_note(checked: Verification | None, trial: Trial | None) -> str:
    """What is known of how this trial learns."""
    if checked is None or not checked.has_begun or trial is None:
        return NOT_CHECKED
    arm = checked.arm(trial)
    if not checked.is_done and (arm is None or arm.verdict is Verdict.NOT_CHECKED):
        return "Learning was not checked to the end. Run `autotune verify` again to go on."
    if trial.is_baseline:
        return "Learning was checked: no finalist is known to reach the target sooner."
    return f"Learning: {verdict_words(arm, checked)}" if arm else NOT_CHECKED


def verdict_words(arm: Arm, checked: Verification) -> str:
    if arm.failure:
        seconds = arm.failure.learning.seconds
        return (
            f"worse. It failed after {duration(seconds)} of training ({arm.failure.status}): "
            f"{arm.failure.reason.rstrip('.')}. See {arm.failure.log}."
        )
    if checked.target is None or checked.target_is_trivial:
        return "inconclusive. There was no target that shows learning."
    evidence = (
        f"It reached a return of {figure(checked.target)} on {_reached(arm)} seeds (the baseline "
        f"on {_reached(checked.baseline)})"
    )
    if arm.reached and (ratio := _estimate(arm)):
        evidence += f", in {ratio} the baseline's time"
        evidence += f" (90% interval {interval})" if (interval := _interval(arm)) else ""
    own, theirs = (each.median_of("steps") for each in (arm, checked.baseline))
    if own and theirs and own >= _MORE_STEPS * theirs:
        evidence += f". It needed {times(own / theirs)} the env steps, which the verdict ignores"
    caveat = {
        Verdict.AS_GOOD: f" {checked.seeds} seeds cannot show rare failures, nor how good it gets "
        "beyond the target.",
        Verdict.INCONCLUSIVE: " These seeds cannot tell whether it is as good: raise verify.seeds.",
    }
    if not checked.baseline.trial.feasible:
        caveat[Verdict.INCONCLUSIVE] = " It may be slower, but the baseline breaks a limit."
    elif checked.baseline_fails:
        caveat[Verdict.INCONCLUSIVE] = " The baseline gives too little to compare with."
    name = {Verdict.AS_GOOD: "as good, on these seeds", Verdict.NOT_CHECKED: "not checked yet"}
    return f"{name.get(arm.verdict, arm.verdict)}. {evidence}.{caveat.get(arm.verdict, '')}"


def target_words(checked: Verification) -> str:
    if checked.target is None:
        return "There is no target return."
    episodes = checked.runs[-1].learning.goal.episodes if checked.runs else 1
    mean = f"a mean over {episodes} episodes or more"
    basis = mean if episodes > 1 else "as the trainer prints it"
    if checked.goal and checked.goal.returns == "evaluation":
        basis = "the mean of an evaluation"
    words = f"The target is a return of {figure(checked.target)} ({basis})"
    if checked.pilot and checked.pilot.learning.goal.target_return is None:
        pilot = checked.pilot.learning
        start, best = verdicts.return_range(pilot)
        words += (
            f": {percent(verdicts.TARGET_SHARE)} of the way from {figure(start)} to the "
            f"{figure(best)} that the baseline reached in a pilot run of {duration(pilot.seconds)}"
        )
    return f"{words}. Times are medians, from the first env step."


def arm_cells(arm: Arm) -> tuple[str, ...]:
    """The arm's row of the table with ``COLUMNS``."""
    seconds, interval = arm.median_of("seconds"), _interval(arm)
    return (
        "" if arm.trial.is_baseline else arm.verdict.value,
        _reached(arm),
        "" if seconds is None else f"{figure(seconds)} s",
        _estimate(arm) + (f" ({interval})" if interval and _estimate(arm) else ""),
        figure(arm.median_of("steps")),
    )


def learning_line(label: str, run: LearningMeasurement) -> str:
    """The line of progress for a finished run."""
    note = f"  ({run.disturbance})" if run.disturbance else ""
    return f"{label}: {_run_words(run)}{note}"


def _run_words(run: LearningMeasurement) -> str:
    learning = run.learning
    after = f"{duration(learning.seconds)} and {learning.steps:,} env steps"
    if not run.ok:
        return f"{run.status} after {after}  ({run.reason})"
    if learning.ending is Ending.REACHED:
        return f"reached the target in {after}"
    level = "with too few episodes"
    if learning.curve:
        level = f"at return {figure(learning.curve[-1][2])}"
    ended = "ended by itself" if learning.ending is Ending.FINISHED else "stopped"
    missed = "" if learning.goal.target_return is None else "missed the target; "
    return f"{missed}{ended} after {after}, {level}"


def _reached(arm: Arm) -> str:
    return f"{len(arm.reached)} of {len(arm.runs)}"


def _estimate(arm: Arm) -> str:
    low, high = (0.0, math.inf) if arm.failure else arm.ratio.estimate
    if high < math.inf:
        return times(high) if low == high else f"at most {times(high)}"
    return f"over {times(low)}" if 0 < low < math.inf else ""


def _interval(arm: Arm) -> str:
    low, high = arm.ratio.interval
    if high < math.inf:
        return f"{figure(low)} to {figure(high)}"
    return f"{figure(low)} or more" if 0 < low < math.inf else ""
