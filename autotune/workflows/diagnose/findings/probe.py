"""The finding that autotune's own counting failed."""

from collections.abc import Iterator, Sequence

from autotune.records import SpeedMeasurement, Status
from autotune.text import plural
from autotune.workflows.finding import Finding


def probe_failed(runs: Sequence[SpeedMeasurement]) -> Iterator[Finding]:
    """Covers the runs that gave no figures for that reason, or else those with a part missing."""
    if lost := [run for run in runs if run.status is Status.PROBE_FAILED]:
        affected, facts = lost, f"{plural(len(lost), 'run')} gave no figures: {lost[-1].reason}."
    elif affected := [run for run in runs if run.probe_error]:
        error = affected[-1].probe_error
        facts = f"Some counts of {plural(len(affected), 'run')} may be missing: {error}."
    else:
        return
    log = affected[-1].log
    message = f"{facts} This is a fault of autotune's, not of the trainer's. See {log}."
    yield Finding("probe_failed", message, {"runs": len(affected), "log": log})
