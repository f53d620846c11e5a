"""The baseline's raw totals, from which its rates were computed."""

from typing import Any

from autotune.records import Counts
from autotune.workflows.outcome import Outcome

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
    known = [value for own in counted if (value := getattr(own, name)) is not None]
    return round(sum(known), 3) if known else None
