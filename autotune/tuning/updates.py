"""Compares how two trials update their weights."""

from autotune.analysis.trials import Trial
from autotune.records.measurements import TRAINING_RATIOS
from autotune.space.space import Space

# Measured batches, or updates per env step, within this factor count as the same.
ALIKE_UPDATES = 1.1


def update_growth(space: Space, trial: Trial, reference: Trial) -> float:
    """How many of the reference's updates one update of the trial stands for, and at least 1.

    That is the growth of the batch, or the fall in updates per env step if it is greater: fewer
    updates also move the weights less far per env step. It is 1 if the batch has shrunk, since a
    noisier gradient does not bear a higher rate, and if neither figure is known.
    """
    own, theirs = _training_ratios(space, trial), _training_ratios(space, reference)
    updates, samples = (
        own[name] / theirs[name] if own.get(name) and theirs.get(name) else None
        for name in TRAINING_RATIOS
    )
    if updates is None:
        return 1.0
    batch = (samples or 1.0) / updates
    return max(batch, 1 / updates, 1.0) if batch * ALIKE_UPDATES >= 1 else 1.0


def _training_ratios(space: Space, trial: Trial) -> dict[str, float]:
    """As measured. A declared ratio stands in for one that was not, and an exact one always."""
    declared = space.declared_ratios(trial.config)
    return declared | trial.metrics | {name: declared[name] for name in space.exact_ratios}
