"""Foresees which configs would break the guard, from the trials so far.

Training per env step is most often a product of powers of the knobs, such as
``batch_size * gradient_steps / (train_freq * num_envs)``, so its logarithm is linear in theirs.
Where the trials do not bear that out, or do not yet pin a config down, nothing is foreseen.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from autotune.analysis.constraints import GUARD_TOLERANCE
from autotune.analysis.trials import Trial
from autotune.records import Config
from autotune.space.space import Space
from autotune.space.values import identity, is_number

# The most by which a fit may miss a trial, in the logarithm. A config gets as much leeway.
_MISFIT = 0.05
# Trials beyond those that any linear law would fit. With fewer, a fit is no evidence.
_SPARE_TRIALS = 2


def within_the_guard(
    space: Space, trials: Sequence[Trial], candidates: Sequence[Config]
) -> list[Config]:
    """The candidates that are not sure to break it."""
    baseline = next((trial for trial in trials if trial.is_baseline), None)
    kept = np.ones(len(candidates), bool)
    for ratio, bounds in space.request.guard.items():
        seen = [trial for trial in trials if trial.metrics.get(ratio)]
        if baseline is None or not baseline.metrics.get(ratio):
            continue
        features = _features(space, [*(trial.config for trial in seen), *candidates])
        multiples = np.log([trial.metrics[ratio] / baseline.metrics[ratio] for trial in seen])
        foreseen = _foreseen(features[: len(seen)], multiples, features[len(seen) :])
        slack = GUARD_TOLERANCE + _MISFIT
        kept &= ~(foreseen < (math.log(bounds.min) - slack if bounds.min else -math.inf))
        kept &= ~(foreseen > (math.log(bounds.max) + slack if bounds.max else math.inf))
    return [candidate for candidate, is_kept in zip(candidates, kept, strict=True) if is_kept]


def _features(space: Space, configs: Sequence[Config]) -> NDArray[np.float64]:
    """The logarithm of a knob whose values are all above 0, and a column per value of any other."""
    columns = [np.ones((len(configs), 1))]
    for name in space.knobs:
        values = [config[name] for config in configs]
        if all(is_number(value) and value > 0 for value in values):
            columns.append(np.log(np.array(values, float))[:, None])
        else:
            kinds = np.array([identity(value) for value in values])
            columns.append(kinds[:, None] == np.unique(kinds))
    return np.hstack(columns)


def _foreseen(
    seen: NDArray[np.float64], values: NDArray[np.float64], unseen: NDArray[np.float64]
) -> NDArray[np.float64]:
    """NaN where the trials do not tell."""
    inverse = np.linalg.pinv(seen, rcond=1e-9)
    weights = inverse @ values
    is_tested = len(seen) >= np.linalg.matrix_rank(seen) + _SPARE_TRIALS
    is_law = is_tested and np.abs(seen @ weights - values).max() <= _MISFIT
    is_spanned = np.abs(unseen @ inverse @ seen - unseen).max(axis=1) < 1e-6
    return np.where(is_law & is_spanned, unseen @ weights, np.nan)
