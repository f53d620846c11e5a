"""Splits a trainer's time into phases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from autotune.agent.counters import PHASES
from autotune.records import SpeedMeasurement

OTHER, WAITING = "other", "waiting"
ACTOR_PHASES, LEARNER_PHASES = ("env", "inference"), ("replay", "learn")
# One loop's phases cannot add up to more than its time. Beyond this, threads overlap.
_OVERLAP = 1.15


@dataclass(frozen=True)
class PhaseSplit:
    """Shares of wall time. Each mapping adds up to 1."""

    loop: dict[str, float]  # of the one loop that does everything, or else of an actor
    learner: dict[str, float] | None  # where it runs beside the actors
    by_probe: bool


def phase_split(runs: Sequence[SpeedMeasurement]) -> PhaseSplit | None:
    """The mean split over runs of one config, or None if no phase was timed."""
    shares = _mean([run.phase_share for run in runs])
    if not shares:
        return None
    loops = max(runs[-1].actors, 1)
    each = {name: share / loops for name, share in shares.items()}
    apart = [run.learner_phase_share for run in runs if run.learner_phase_share is not None]
    if not apart and sum(each.values()) <= _OVERLAP:
        return PhaseSplit(_whole(each, OTHER), None, runs[-1].by_probe)
    learner = _mean(apart) if apart else each
    return PhaseSplit(
        _whole({name: each[name] for name in ACTOR_PHASES if name in each}, OTHER),
        _whole({name: learner[name] for name in LEARNER_PHASES if name in learner}, WAITING),
        runs[-1].by_probe,
    )


def max_gain(share: float) -> float | None:
    """The speed-up if a phase took no time at all. None where the rest is too small to tell."""
    return 1 / (1 - share) if share < 0.99 else None


def samples_per_update(metrics: Mapping[str, float]) -> float | None:
    samples, updates = metrics.get("samples_per_step"), metrics.get("updates_per_step")
    return samples / updates if samples and updates else None


def _mean(shares: Sequence[Mapping[str, float]]) -> dict[str, float]:
    timed = [name for name in PHASES if any(name in own for own in shares)]
    return {name: fmean(own.get(name, 0.0) for own in shares) for name in timed}


def _whole(shares: Mapping[str, float], rest: str) -> dict[str, float]:
    total = max(sum(shares.values()), 1.0)
    scaled = {name: share / total for name, share in shares.items()}
    return {**scaled, rest: max(1 - sum(scaled.values()), 0.0)}
