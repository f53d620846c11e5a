"""What keeps a search for the time to a target from an answer, or weakens the one that it gives."""

from collections.abc import Iterator

from autotune.analysis.finding import Finding
from autotune.analysis.measuring_findings import limit_not_measured, training_not_measured
from autotune.records.measurements import Ending
from autotune.records.text import duration, figure, plural, trial_list
from autotune.tuning.search.findings.lost import trials_lost
from autotune.tuning.target.analysis import TargetResult
from autotune.tuning.target.curves import (
    best_return,
    has_levelled_off,
    seems_to_hang,
    trained_sec,
)
from autotune.tuning.target.history import History
from autotune.tuning.target.pilot import is_target_trivial, is_within_reach
from autotune.tuning.target.wording import baseline_needs, good_budget_sec, is_tight, time_flag
from autotune.tuning.verify.findings import seed_not_passed, target_too_low


def target_findings(result: TargetResult) -> Iterator[Finding]:
    history, trials, baseline = result.history, result.search.trials, result.search.baseline
    experiment, guard = history.experiment, history.experiment.request.guard
    if baseline is None or history.pilot is None:
        return
    if any(bounds.min or bounds.max for bounds in guard.values()):
        yield from training_not_measured(experiment, baseline)
    yield from limit_not_measured(experiment, trials)
    yield from _baseline_failed(history)
    yield from trials_lost(trials)
    if not result.is_finished:
        yield Finding("unfinished", "The search has time left. Run it again to go on.")
    elif is_target_trivial(history):
        yield target_too_low(history.target)
    elif result.winner is None:
        yield from filter(None, [_why_no_gain(result)])
    yield from _slow_on_some_seeds(result)
    yield from _worse_past_target(result)
    yield from seed_not_passed(experiment)


def _why_no_gain(result: TargetResult) -> Finding | None:
    history = result.history
    assert history.pilot
    if history.time_of(history.pilot) is None and (stuck := _stuck_baseline(history)):
        return stuck
    if not is_within_reach(history):
        return _out_of_reach(history)
    if not (result.hopeful or is_tight(history)):
        return None
    seen = baseline_needs(history)
    if history.startup_sec > history.baseline_sec / 4:
        seen += f", and a run takes {duration(history.startup_sec)} to start and end"
    return _too_small(history, seen, history.baseline_sec)


def _stuck_baseline(history: History) -> Finding | None:
    """For a pilot that missed the target in a way that more time is unlikely to mend."""
    assert history.pilot
    pilot = history.pilot.learning
    seconds, best = trained_sec(pilot), best_return(pilot)
    if pilot.ending is Ending.FINISHED:
        advice = "Then it ended. Give it more total steps, or name a target that it reaches."
    elif seems_to_hang(pilot):
        advice = (
            f"It took no env step in the last {duration(pilot.idle_sec)}. If it hangs, see "
            f"{history.pilot.log}. If it is only that slow, give it a much larger --time."
        )
    elif history.target is not None and has_levelled_off(pilot):
        advice = (
            "It rose no further in the second half of that. Lower the target, or raise --time "
            "only if you know that it learns on later."
        )
    else:
        return None
    evidence = {"seconds": seconds, "best_return": best}
    return Finding("baseline_did_not_learn", f"{_pilot_words(history)}. {advice}", evidence)


def _pilot_words(history: History) -> str:
    assert history.pilot
    pilot = history.pilot.learning
    within, best = f"In {duration(trained_sec(pilot))}", best_return(pilot)
    if best is None:
        return f"{within}, the baseline ended only {plural(pilot.episodes, 'episode')}"
    went = f"went from {figure(pilot.curve[0][2])} to {figure(best)} at best"
    if history.target is None:
        return f"{within}, the baseline's return {went}, which is within its noise"
    return f"{within}, the baseline's return {went}, short of {figure(history.target)}"


def _out_of_reach(history: History) -> Finding:
    assert history.pilot
    pilot = history.pilot.learning
    share = 0.0 if history.target is None else history.usual.share_at(best_return(pilot))
    factor = 1 / max(share, 1 / 10) if share else 3
    return _too_small(history, _pilot_words(history), factor * trained_sec(pilot))


def _too_small(history: History, seen: str, baseline_sec: float) -> Finding:
    """``baseline_sec`` is a guess at the baseline's time to the target."""
    needed_sec = good_budget_sec(history, baseline_sec)
    lower = "" if history.is_automatic else ", or lower the target, as --target-return auto does"
    return Finding(
        "budget_too_small",
        f"{seen}. A budget of {duration(history.budget_sec)} is too small to find and prove a "
        f"gain. Run again with --time {time_flag(needed_sec)} or more{lower}.",
        {"budget_sec": history.budget_sec, "needed_sec": needed_sec},
    )


def _baseline_failed(history: History) -> Iterator[Finding]:
    if (pilot := history.pilot) and not pilot.ok:
        seconds = trained_sec(pilot.learning)
        yield Finding(
            "baseline_failed",
            f"The baseline itself failed after {duration(seconds)} of training, with: "
            f"{pilot.reason.rstrip('.')} (see {pilot.log}). Mend that before a real run.",
            {"seconds": seconds},
        )


def _slow_on_some_seeds(result: TargetResult) -> Iterator[Finding]:
    if (arm := result.winner) is None or not arm.missed:
        return
    seconds = min(run.seconds for run in arm.learnings if run.ending is not Ending.REACHED)
    yield Finding(
        "slow_on_some_seeds",
        f"On {len(arm.missed)} of its {len(arm.runs)} seeds in the test, {arm.trial.name} was "
        f"still short of the target after {duration(seconds)}, and may never have got there. The "
        "speed-up holds for the others. If a run lags that far, start it again on another seed.",
        {"missed": len(arm.missed), "seeds": len(arm.runs), "seconds": seconds},
    )


def _worse_past_target(result: TargetResult) -> Iterator[Finding]:
    checked = ((t, result.history.past_target(t.config)) for t in result.search.trials)
    if worse := [(trial, past) for trial, past in checked if past and not past.holds]:
        first, past = worse[0]
        which = "It" if len(worse) == 1 else first.name.capitalize()
        yield Finding(
            "worse_past_target",
            f"{trial_list([trial.number for trial, _ in worse]).capitalize()} reached the target, "
            f"but then collapsed or fell behind, and will not be recommended. {which} had a "
            f"return of {figure(past.own_return)}, where the baseline had "
            f"{figure(past.baseline_return)} after {duration(past.seconds)}.",
            {"trials": len(worse), "return": past.own_return, "baseline": past.baseline_return},
        )
