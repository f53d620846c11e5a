"""How fast its node was for each explored run, as the configs that ran several times show it.

A run's log rate is taken as its config's own level, plus its node's pace, plus noise. The pace has
a constant part and one that wanders. It only decides what is measured next: every figure that is
reported stands as it was measured.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import null_space

from autotune.analysis.statistics import Floats
from autotune.analysis.threads import one_thread
from autotune.records import RATE, Measurement, Stage

# After this many runs on a node, little is left of a change in its pace.
_MEMORY_RUNS = 10
# The pace's variance, as a multiple of the noise's. The likeliest is taken.
_STRENGTHS = np.array([0, 0.5, 1, 2, 4, 16, 64])
# A steady machine is assumed unless drift explains the runs better by this log likelihood.
_EVIDENCE = 1.5
# The fit takes cubic time, so it sees only the latest of the repeated runs.
_MAX_FITTED = 120


def paces(measurements: Sequence[Measurement], keys: Sequence[str]) -> Floats:
    """The log of each run's pace, where 0 is the usual. ``keys`` tell the configs apart."""
    slots = {
        (key, run.slot): index
        for index, (key, run) in enumerate(zip(keys, measurements, strict=True))
        if run.ok and run.stage is Stage.EXPLORE
    }
    counts = Counter(key for key, _ in slots)
    fitted = sorted(index for index in slots.values() if counts[keys[index]] > 1)[-_MAX_FITTED:]
    configs = np.array([keys[index] for index in fitted])
    if len(fitted) - len(set(configs)) < 2:
        return np.zeros(len(measurements))
    with one_thread():
        return _fit(measurements, fitted, configs)


def _fit(
    measurements: Sequence[Measurement], fitted: list[int], configs: NDArray[np.str_]
) -> Floats:
    # Differences between runs of one config, which its level has no part in.
    contrasts = null_space((np.unique(configs)[:, None] == configs).astype(float))
    kinship = _kinship(measurements, fitted) @ contrasts
    spreads, axes = np.linalg.eigh(contrasts.T @ kinship[fitted])
    seen = np.log([measurements[index].metrics[RATE] for index in fitted]) @ contrasts @ axes
    variances = 1 + _STRENGTHS[:, None] * spreads
    misfits = len(seen) * np.log((seen**2 / variances).sum(axis=1) + 1e-12)
    misfits += np.log(variances).sum(axis=1) + 2 * _EVIDENCE * (_STRENGTHS > 0)
    best = np.argmin(misfits)
    return np.asarray(_STRENGTHS[best] * kinship @ (axes @ (seen / variances[best])))


def _kinship(measurements: Sequence[Measurement], fitted: list[int]) -> Floats:
    """The covariance of each run's pace with that of each fitted one."""
    so_far: Counter[str] = Counter()
    turns = np.empty(len(measurements))
    for index, run in enumerate(measurements):
        turns[index] = so_far[run.node] = so_far[run.node] + 1
    nodes = np.array([run.node for run in measurements])
    wandering = np.exp(-np.abs(turns[:, None] - turns[fitted]) / _MEMORY_RUNS)
    return np.asarray((nodes[:, None] == nodes[fitted]) * (1 + wandering))
