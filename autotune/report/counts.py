"""The baseline's raw totals, from which its rates were computed."""

from typing import Any

from autotune.workflows.outcome import Outcome


def counts(outcome: Outcome) -> dict[str, Any] | None:
    """None if the run folder has none."""
    return None
