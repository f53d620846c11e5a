"""What keeps a search for the time to a target from an answer, or weakens the one that it gives."""

from collections.abc import Iterator

from autotune.records import Ending
from autotune.text import duration, figure, plural, trial_list
from autotune.workflows.finding import Finding
from autotune.workflows.search.findings.lost import trials_lost
from autotune.workflows.target.analysis import TargetResult
from autotune.workflows.target.curves import best_return, trained_sec
from autotune.workflows.target.history import History
from autotune.workflows.target.schedule import can_go_on, is_target_trivial
from autotune.workflows.target.wording import GOOD_BUDGET, TIGHT_BUDGET, time_flag
from autotune.workflows.unmeasured import limit_not_measured, training_not_measured
from autotune.workflows.verify.findings import seed_not_passed, target_too_low


def target_findings(result: TargetResult) -> Iterator[Finding]:
    history, trials, baseline = result.history, result.search.trials, result.search.baseline
    experiment, guard = history.experiment, history.experiment.request.guard
    if baseline is None or history.pilot is None:
        return
    if any(bounds.min or bounds.max for bounds in guard.values()):
        yield from training_not_measured(experiment, baseline)
    yield from limit_not_measured(experiment, trials)
    yield from trials_lost(trials)
    if not result.is_finished:
        yield Finding("unfinished", "The search has time left. Run it again to go on.")
    elif is_target_trivial(history):
        yield target_too_low(history.target)
    elif not can_go_on(history):
        yield _out_of_reach(history)
    elif result.winner is None and history.budget_sec < TIGHT_BUDGET * history.baseline_sec:
        seen = f"The baseline needs about {duration(history.baseline_sec)} to the target"
        yield _too_small(history, seen, history.baseline_sec)
    yield from _worse_past_target(result)
    yield from seed_not_passed(experiment)


def _out_of_reach(history: History) -> Finding:
    assert history.pilot
    pilot = history.pilot.learning
    seconds, best = trained_sec(pilot), best_return(pilot)
    seen = f"In {duration(seconds)}, the baseline ended only {plural(pilot.episodes, 'episode')}"
    if best is not None:
        seen = (
            f"In {duration(seconds)}, the baseline's return went from {figure(pilot.curve[0][2])} "
            f"to {figure(best)} at best"
        )
    if pilot.ending is Ending.FINISHED:
        return Finding(
            "baseline_did_not_learn",
            f"{seen}, which is within its noise, and then it ended. Give it more total steps, or "
            "name a target with --target-return.",
            {"seconds": seconds, "best_return": best},
        )
    if history.target is None:
        return _too_small(history, f"{seen}, which shows no learning", 2 * seconds)
    share = max(history.usual.share_at(best), 1 / 10)
    seen += f", short of {figure(history.target)}"
    return _too_small(
        history, seen, seconds / share if best != history.usual.start else 3 * seconds
    )


def _too_small(history: History, seen: str, baseline_sec: float) -> Finding:
    """``baseline_sec`` is a guess at the baseline's time to the target."""
    needed_sec = GOOD_BUDGET * baseline_sec
    lower = "" if history.is_automatic else ", or lower the target, as --target-return auto does"
    return Finding(
        "budget_too_small",
        f"{seen}. A budget of {duration(history.budget_sec)} is too small for that. Run again with "
        f"--time {time_flag(needed_sec)} or more{lower}.",
        {"budget_sec": history.budget_sec, "needed_sec": needed_sec},
    )


def _worse_past_target(result: TargetResult) -> Iterator[Finding]:
    checked = ((t, result.history.past_target(t.config)) for t in result.search.trials)
    if worse := [(trial, past) for trial, past in checked if past and not past.holds]:
        first, past = worse[0]
        which = "It" if len(worse) == 1 else first.name.capitalize()
        yield Finding(
            "worse_past_target",
            f"{trial_list([trial.number for trial, _ in worse]).capitalize()} reached the target "
            f"soon, but then collapsed or levelled off, and will not be recommended. {which} had a "
            f"return of {figure(past.own_return)}, where the baseline had "
            f"{figure(past.baseline_return)} after {duration(past.seconds)}.",
            {"trials": len(worse), "return": past.own_return, "baseline": past.baseline_return},
        )
