"""Trials that failed, and so could not be compared with the others."""

from collections.abc import Iterator, Sequence

from autotune.analysis.finding import Finding
from autotune.analysis.trials import Trial
from autotune.records.measurements import Status, met_full_disk
from autotune.records.text import sentences, trial_list

_WHAT_HAPPENED = {
    Status.CRASHED: "crashed",
    Status.OUT_OF_MEMORY: "ran out of memory",
    Status.TIMED_OUT: "timed out",
    Status.PROBE_FAILED: "could not be counted by autotune",
}


def lost_trials(trials: Sequence[Trial]) -> list[Trial]:
    return [t for t in trials if t.failure and not t.is_baseline and not t.exclusion]


def loss_counts(lost: Sequence[Trial]) -> str:
    """As in "2 crashed, 1 timed out"."""
    return ", ".join(f"{len(own)} {what}" for what, own in _by_cause(lost).items())


def advice_on_retries(lost: Sequence[Trial]) -> str:
    """Says which failures the next search will try again. The text is empty if there are none."""
    if any(trial.deserves_retry for trial in lost):
        return "Free some space and search again: what met a full disk is tried again."
    return ""


def trials_lost(trials: Sequence[Trial]) -> Iterator[Finding]:
    if not (lost := lost_trials(trials)):
        return
    parts = []
    for what, own in _by_cause(lost).items():
        first = own[0]
        assert first.failure
        which = f", {first.name} with" if len(own) > 1 else ""
        log = f" (see {first.failure.log})" if first.failure.log else ""
        names = trial_list([trial.number for trial in own]).capitalize()
        parts.append(f"{names} {what}{which}: {first.reason.rstrip('.')}{log}.")
    advice = advice_on_retries(lost) or "A failed config is not tried again in its folder."
    yield Finding("trials_lost", sentences(*parts, advice), {"trials": len(lost)})


def _by_cause(lost: Sequence[Trial]) -> dict[str, list[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for trial in lost:
        what = _WHAT_HAPPENED.get(trial.status, f"ended as {trial.status}")
        if trial.failure and met_full_disk(trial.failure):
            what = "met a full disk"
        groups.setdefault(what, []).append(trial)
    return groups
