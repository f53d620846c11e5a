"""What keeps a learning check from reaching a verdict."""

from collections.abc import Iterator

from autotune.analysis.findings.finding import Finding
from autotune.analysis.learning import Verification, rise
from autotune.space.space import Space
from autotune.text import duration, figure


def of_learning(space: Space, checked: Verification) -> Iterator[Finding]:
    baseline = checked.baseline
    if checked.target is None and checked.pilot and (pilot := checked.pilot.learning):
        seen = f"only {pilot.episodes} episode(s) ended, and {pilot.goal.episodes} are averaged"
        if pilot.curve:
            start, top = rise(pilot)
            seen = (
                f"its smoothed return started at {figure(start)} and never passed "
                f"{figure(top)}, which is within its noise"
            )
        yield Finding(
            "baseline_did_not_learn",
            f"The baseline trained for {duration(pilot.seconds)}: {seen}. So there is no target to "
            "compare by. Raise verify.time, or set verify.target_return.",
        )
    elif checked.baseline_fails:
        best = max((point[2] for run in baseline.learnings for point in run.curve), default=None)
        crash = f" One run failed: {baseline.failure.reason}." if baseline.failure else ""
        yield Finding(
            "baseline_did_not_learn",
            f"The baseline missed a return of {figure(checked.target)} on {len(baseline.missed)} "
            f"of {len(baseline.runs)} seeds, with {duration(checked.limit_sec)} allowed"
            + ("." if best is None else f"; its best was {figure(best)}.")
            + f"{crash} Raise verify.time or the trainer's total steps, or lower "
            "verify.target_return.",
        )
    elif checked.target_is_trivial:
        yield Finding(
            "target_too_low",
            f"The baseline met a return of {figure(checked.target)} with its very first episodes, "
            "so reaching it shows no learning. Raise verify.target_return, or leave it out.",
        )
    if not space.passes_seed:
        yield Finding(
            "seed_not_passed",
            "The command has no {seed}, or the file gives seed a value. If the trainer then always "
            "takes the same one, the learning runs repeat it, and their intervals are too narrow.",
        )
