"""Findings about what keeps verify from reaching a verdict."""

from collections.abc import Iterator

from autotune.config.experiment import Experiment
from autotune.text import duration, figure, plural
from autotune.workflows.finding import Finding
from autotune.workflows.verify.verdicts import Verification, return_range


def verify_findings(experiment: Experiment, checked: Verification) -> Iterator[Finding]:
    baseline = checked.baseline
    if checked.target is None and checked.pilot:
        pilot = checked.pilot.learning
        ended = plural(pilot.episodes, "episode")
        seen = f"only {ended} ended, and {pilot.goal.episodes} are averaged"
        if pilot.curve:
            start, top = return_range(pilot)
            seen = (
                f"its smoothed return started at {figure(start)} and never passed "
                f"{figure(top)}, which is within its noise"
            )
        yield Finding(
            "baseline_did_not_learn",
            f"The baseline trained for {duration(pilot.seconds)}: {seen}. So there is no target to "
            "compare by. Raise verify.time, or set verify.target_return.",
            {"seconds": pilot.seconds, "episodes": pilot.episodes},
        )
    elif checked.baseline_fails:
        missed = len(baseline.missed)
        best = max((point[2] for run in baseline.learnings for point in run.curve), default=None)
        crash = f" One run failed: {baseline.failure.reason}." if baseline.failure else ""
        yield Finding(
            "baseline_did_not_learn",
            f"The baseline missed a return of {figure(checked.target)} on {missed} "
            f"of {len(baseline.runs)} seeds, with {duration(checked.limit_sec)} allowed"
            + ("." if best is None else f"; its best was {figure(best)}.")
            + f"{crash} Raise verify.time or the trainer's total steps, or lower "
            "verify.target_return.",
            {"target_return": checked.target, "missed_seeds": missed, "best_return": best},
        )
    elif checked.target_is_trivial:
        yield Finding(
            "target_too_low",
            f"The baseline met a return of {figure(checked.target)} with its very first episodes, "
            "so reaching it shows no learning. Raise verify.target_return, or leave it out.",
            {"target_return": checked.target},
        )
    if not experiment.passes_seed:
        yield Finding(
            "seed_not_passed",
            "The command has no {seed}, or the file gives seed a value. If the trainer then always "
            "takes the same one, the learning runs repeat it, and their intervals are too narrow.",
        )
