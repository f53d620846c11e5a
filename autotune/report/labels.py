"""The labels, counts and table cells that the terminal, the page and the notebook share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from autotune.analysis.trials import Trial
from autotune.diagnose.phases import evaluation_share
from autotune.records.measurements import RATE, STEPS_TO_TARGET, TIME, Counts
from autotune.records.text import duration, figure, percent, plural, text, times
from autotune.report.outcome import Outcome
from autotune.tuning.picks import BASELINE, SAME_RETURN, TO_TARGET

_COUNTS = ("training_steps", "evaluation_steps", "updates", "samples", "episodes")
_SECONDS = ("seconds", "evaluation_sec", "compile_sec")


def counts(outcome: Outcome) -> dict[str, Any] | None:
    """The sums over the runs that give its figures. None if the run folder has no counts."""
    runs = outcome.baseline.runs if outcome.baseline else ()
    counted = [run.counts for run in runs if run.counts]
    if not counted:
        return None
    totals = {name: _total(counted, name) for name in (*_COUNTS, *_SECONDS)}
    sources = {name: None if totals[name] is None else counted[-1].source for name in _COUNTS}
    return {**totals, "runs": len(counted), "sources": sources}


def _total(counted: list[Counts], name: str) -> float | None:
    known = [value for totals in counted if (value := getattr(totals, name)) is not None]
    return round(sum(known), 3) if known else None


METRIC_LABELS = {
    TIME: "seconds to target",
    STEPS_TO_TARGET: "env steps to target",
    RATE: "env steps/s",
    "updates_per_step": "updates/step",
    "samples_per_step": "samples/step",
    "gpu_util_pct": "GPU %",
    "gpu_util_peak_pct": "GPU peak %",
    "gpu_memory_gib": "GPU GiB",
    "gpu_joules_per_kstep": "GPU J/kstep",
    "cpu_cores": "CPU cores",
    "ram_gib": "RAM GiB",
    "policy_lag": "policy lag",
}
PICK_METRICS = (TIME, RATE, "gpu_util_pct", "cpu_cores", "ram_gib", "policy_lag")  # a short table
_SOURCES = {"probe": "by the probe", "meter": "by the meter", "output": "from the output"}


def metric_labels(names: Iterable[str], trials: Sequence[Trial]) -> dict[str, str]:
    """The labels of those metrics that any of the trials has."""
    return {name: METRIC_LABELS[name] for name in names if any(name in t.metrics for t in trials)}


def named_trials(outcome: Outcome) -> list[tuple[list[str], Trial]]:
    """The baseline and the picks, each trial once, with all of its names."""
    baselines = [(BASELINE, outcome.baseline)] if outcome.baseline and outcome.baseline.runs else []
    named: dict[tuple[str, bool], tuple[list[str], Trial]] = {}
    for name, trial in (*baselines, *outcome.picks.items()):
        # A checked pick has the speed-up of its learning runs, and so a row of its own.
        key = trial.label, name in (SAME_RETURN, TO_TARGET)
        named.setdefault(key, ([], trial))[0].append(name)
    return list(named.values())


def recommended_changes(outcome: Outcome) -> dict[str, tuple[str, str]]:
    """The values that the answer recommends changing, as (from, to)."""
    space = outcome.experiment.space
    changes = space.changed_settings(outcome.best.config) if outcome.best else {}
    before = {name: space.value_in(space.baseline, name) for name in changes}
    return {name: (text(before[name]), text(new)) for name, new in changes.items()}


def speedup_cell(trial: Trial) -> str:
    if trial.is_baseline:
        return ""
    if (speedup := trial.speedup) is None:
        return "unconfirmed"
    if not speedup.rounds:
        return times(speedup.ratio)
    most = f"to {figure(speedup.high)}" if speedup.high < math.inf else "or more"
    return f"{times(speedup.ratio)} ({figure(speedup.low)} {most})"


def state_cell(trial: Trial) -> str:
    if trial.failure or (trial.feasible and trial.why_stopped):
        return trial.status.value
    return "feasible" if trial.feasible else "not feasible"


def counts_note(outcome: Outcome) -> str:
    """The baseline's raw totals, for users to hold against their trainer's own."""
    totals = counts(outcome)
    if totals is None:
        return ""
    nouns = {name: name.replace("_", " ").removesuffix("s") for name in totals["sources"]}
    seen = [
        f"{total:,} {noun if total == 1 else noun + 's'}"
        for name, noun in nouns.items()
        if (total := totals[name])
    ]
    runs = "" if outcome.is_diagnosis else f" over {plural(totals['runs'], 'baseline run')}"
    note = (
        f"Counted {_SOURCES[totals['sources']['training_steps']]}{runs}, with the warm-up: "
        f"{', '.join(seen)}, in {duration(totals['seconds'])}."
    )
    if totals["evaluation_sec"]:
        note += (
            f" Evaluation took {duration(totals['evaluation_sec'])} of that; no rate includes it."
        )
    if totals["compile_sec"]:
        note += f" JAX compiled for {duration(totals['compile_sec'])}; the rate is from after that."
    return note


def evaluation_cell(trial: Trial) -> str:
    """The share of the measured time that the rate leaves out."""
    share = evaluation_share(trial.runs)
    return percent(share) if share else ""


def frames_note(outcome: Outcome) -> str:
    """Gives the speed in frames too, since papers on Atari quote those."""
    trial, experiment = outcome.best or outcome.baseline, outcome.experiment
    if trial is None or not trial.runs:
        return ""
    frames = experiment.target.frames_per_step(experiment.space.values(trial.config))
    if frames is None:
        return ""
    return (
        f"An env step is one agent step, of {frames} frames: {figure(trial.rate)} env steps/s "
        f"are {figure(frames * trial.rate)} frames/s."
    )
