"""Which trials train as much on each env step as the baseline does."""

import math
from collections.abc import Sequence

from autotune.analysis.trials import Trial, baseline_of
from autotune.records.measurements import TRAINING_RATIOS

SAME_TRAINING = "same_training"
# Updates or samples per env step within this factor are the same. A short run blurs them as much.
SAME_FACTOR = 1.05


def is_comparable(baseline: Trial | None) -> bool:
    """False if the baseline's updates or samples are unknown."""
    return baseline is not None and all(baseline.ratios.get(name) for name in TRAINING_RATIOS)


def with_same_training(trials: Sequence[Trial]) -> list[Trial]:
    """The baseline is among them, unless there is nothing to compare."""
    baseline = baseline_of(trials)
    if baseline is None or not is_comparable(baseline):
        return []

    def is_same(trial: Trial, name: str) -> bool:
        own = trial.ratios.get(name)
        return bool(own and abs(math.log(own / baseline.ratios[name])) <= math.log(SAME_FACTOR))

    return [trial for trial in trials if all(is_same(trial, name) for name in TRAINING_RATIOS)]
