"""trials.csv, pareto.csv and verify.csv."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from autotune.records.measurements import (
    METRICS,
    RATE,
    TARGET_METRICS,
    TIME,
    Ending,
    LearningMeasurement,
    Stage,
)
from autotune.records.text import significant, text
from autotune.report.outcome import Outcome

METRIC_COLUMNS = (RATE, f"{RATE}_low", f"{RATE}_high", *METRICS[1:])
_STATE_COLUMNS = ("status", "feasible", "pareto", "confirmed", "runs", "reason")

Row = dict[str, Any]


def knob_names(outcome: Outcome) -> list[str]:
    """The current knobs and derived values, and then any that only earlier trials had."""
    configs = (outcome.experiment.space.baseline, *(trial.config for trial in outcome.trials))
    return list(dict.fromkeys(name for config in configs for name in config))


def columns(outcome: Outcome) -> list[str]:
    return ["trial", *_param_columns(outcome), *_STATE_COLUMNS, *metric_columns(outcome)]


def metric_columns(outcome: Outcome) -> tuple[str, ...]:
    return (*METRIC_COLUMNS, *TARGET_METRICS) if outcome.seeks_target else METRIC_COLUMNS


def trial_rows(outcome: Outcome) -> list[Row]:
    return [
        {
            "trial": trial.number,
            **{f"params_{name}": value for name, value in trial.config.items()},
            "status": trial.status.value,
            "feasible": trial.feasible,
            "pareto": trial.number in outcome.front,
            "confirmed": trial.confirmed and trial.failure is None,
            "runs": len(trial.runs) or 1,
            "reason": trial.note or None,
            **rounded(trial.metrics),
        }
        for trial in outcome.trials
    ]


def pareto_rows(outcome: Outcome) -> list[Row]:
    """The rows of the trials on the front, the fastest or the soonest first."""
    rows = [row for row in trial_rows(outcome) if row["pareto"]]
    return sorted(rows, key=lambda row: row[TIME] if outcome.seeks_target else -row[RATE])


def verify_csv(outcome: Outcome, runs: Sequence[LearningMeasurement]) -> str | None:
    """A row for each learning run, or None if there is none."""
    if not runs:
        return None
    comparison, space = outcome.comparison, outcome.experiment.space
    known = (*outcome.trials, *(arm.trial for arm in comparison.arms))
    trials = {space.key(trial.config): trial for trial in known}
    roles = {id(run): "baseline" for run in comparison.baseline_runs if run.stage is Stage.TEST}
    for arm in comparison.arms:
        roles |= {id(run): "baseline" for run in arm.baseline_runs}
        roles |= {id(run): "finalist" for run in arm.runs}
    knobs, rows = knob_names(outcome), []
    scaled = list(dict.fromkeys(name for run in runs for name in run.config if name not in knobs))
    for run in runs:
        values = run.config | {name: space.value_in(run.config, name) for name in scaled}
        params = {f"params_{name}": value for name, value in values.items()}
        trial = trials.get(space.key(run.config))
        cells = _learning_cells(run, roles.get(id(run)) or _other_role(outcome, run))
        cells["learning_rate_factor"] = trial and trial.rate_factor
        rows.append({"trial": trial and trial.number, **params, **cells})
    return to_csv(["trial", *(f"params_{name}" for name in (*knobs, *scaled)), *cells], rows)


def _other_role(outcome: Outcome, run: LearningMeasurement) -> str:
    """The role of a run that is in no comparison with the baseline."""
    if run.stage is not Stage.TUNE:
        return "superseded"
    if outcome.experiment.space.is_baseline(run.config):
        return "pilot"
    return "past_target" if run.learning.goal.passes_target else "tuning"


def _learning_cells(run: LearningMeasurement, role: str) -> Row:
    learning = run.learning
    reached = learning.ending is Ending.REACHED
    return {
        "seed": None if run.is_imported else run.seed,
        "role": role,
        "status": run.status.value,
        "ending": learning.ending.value,
        "reached": reached,
        "target_return": learning.goal.target_return,
        "time_to_target_sec": learning.seconds if reached else None,
        "steps_to_target": learning.steps if reached else None,
        "seconds": learning.seconds,
        "env_steps": learning.steps,
        "last_return": learning.curve[-1][2] if learning.curve else None,
        "startup_sec": learning.startup_sec,
        "reason": run.reason or run.disturbance or None,
        "log": run.log,
    }


def _param_columns(outcome: Outcome) -> list[str]:
    return [f"params_{name}" for name in knob_names(outcome)]


def rounded(metrics: dict[str, float]) -> dict[str, float]:
    names = (*METRIC_COLUMNS, *TARGET_METRICS)
    return {name: significant(metrics[name]) for name in names if name in metrics}


def to_csv(header: Sequence[str], rows: Sequence[Row]) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([_cell(row.get(column)) for column in header] for row in rows)
    return output.getvalue()


def _cell(value: Any) -> str:
    if value is None:
        return ""
    # A spreadsheet runs text that starts like a formula. The apostrophe marks it as text.
    if isinstance(value, str) and re.match(r"\s*[-+=@]|[\t\r]", value):
        is_number = re.fullmatch(r"-\d+(\.\d+)?([eE][-+]?\d+)?", value)
        value = value if is_number else f"'{value}"
    return text(value).replace("\r", " ").replace("\0", " ")
