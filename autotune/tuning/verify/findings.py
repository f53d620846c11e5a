"""Findings about what keeps verify from reaching a verdict."""

from collections.abc import Iterator

from autotune.analysis.finding import Finding
from autotune.records.measurements import Status, met_full_disk
from autotune.records.text import duration, figure, plural
from autotune.runner.backend import is_slot
from autotune.space.experiment import Experiment
from autotune.tuning.search.findings.changed import changed_midway
from autotune.tuning.verify.verdicts import Verification, has_biased_returns, return_range


def verify_findings(experiment: Experiment, checked: Verification) -> Iterator[Finding]:
    yield from _runs_to_repeat(experiment, checked)
    if not checked.is_done:
        yield from _lost_runs(experiment, checked)
    yield from _compared(checked)
    baseline = checked.baseline
    if checked.target is None and checked.pilot:
        pilot = checked.pilot.learning
        ended = plural(pilot.episodes, "episode")
        seen = f"only {ended} ended, and {pilot.goal.episodes} are averaged"
        if pilot.curve:
            start, top = return_range(pilot)
            kind = "evaluation" if pilot.goal.returns == "evaluation" else "smoothed"
            seen = (
                f"its {kind} return started at {figure(start)} and never passed "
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
        yield target_too_low(checked.target)
    yield from seed_not_passed(experiment)


def target_too_low(target: float | None) -> Finding:
    return Finding(
        "target_too_low",
        f"The baseline met a return of {figure(target)} with its very first episodes, "
        "so reaching it shows no learning. Raise the target return, or make it auto.",
        {"target_return": target},
    )


def seed_not_passed(experiment: Experiment) -> Iterator[Finding]:
    if not experiment.passes_seed:
        yield Finding(
            "seed_not_passed",
            "The command has no {seed}, or the file gives seed a value. If the trainer then always "
            "takes the same one, the learning runs repeat it, and their intervals are too narrow.",
        )


def _compared(checked: Verification) -> Iterator[Finding]:
    """A verification may be resumed, or given more seeds, long after it began."""
    runs = (run for run in checked.baseline.runs.values() if run.ok and run.learning.steps)
    rates = [
        ("" if is_slot(run.node) else run.node, run.learning.steps / run.learning.seconds)
        for run in runs
    ]
    advice = (
        "These are learning runs, so the times to the target mix both speeds. For times that can "
        "be compared, search and verify with a new --out."
    )
    if finding := changed_midway(rates, least_runs=1, advice=advice):
        yield finding


def _runs_to_repeat(experiment: Experiment, checked: Verification) -> Iterator[Finding]:
    again = "Run `autotune verify` again to measure them anew."
    evidence = {"learning_runs": len(checked.runs)}
    if checked.is_stale:
        message = f"The learning runs were made before the baseline's speed changed. {again}"
        yield Finding("baseline_changed", message, evidence)
    elif all(has_biased_returns(experiment, run) for run in checked.runs):
        bias = "took the last episodes to end, which with many envs are the shortest"
        if checked.runs[-1].learning.goal.episodes == 1:
            bias = "read the returns of evaluation along with those of training"
        message = f"The learning runs are from an earlier release, which {bias}. {again}"
        yield Finding("returns_biased", message, evidence)


def _lost_runs(experiment: Experiment, checked: Verification) -> Iterator[Finding]:
    latest = {experiment.space.key(run.config): run for run in checked.runs}.values()
    if lost := list(filter(met_full_disk, latest)):
        yield Finding(
            "trials_lost",
            f"{plural(len(lost), 'learning run')} met a full disk, which gives no verdict (see "
            f"{lost[-1].log}). Free some space, and run `autotune verify` again.",
            {"trials": len(lost)},
        )
    if lost := [run for run in latest if run.status is Status.PROBE_FAILED]:
        yield Finding(
            "probe_failed",
            f"{plural(len(lost), 'learning run')} gave no verdict: {lost[-1].reason}. See "
            f"{lost[-1].log}.",
            {"runs": len(lost), "log": lost[-1].log},
        )
