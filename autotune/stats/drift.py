"""Estimates how a node's speed drifted, from the configs that were measured more than once.

A run's log score is modelled as its config's level, plus its node's drift, plus noise. The drift
is a Gaussian process over the node's runs, with a constant part and a part that wanders.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.linalg import null_space

from autotune.stats.intervals import Floats
from autotune.stats.threads import one_thread

# After this many runs on a node, little is left of a change in its speed.
_MEMORY_RUNS = 10
# Candidates for the drift's variance, as multiples of the noise's. The likeliest is taken.
_STRENGTHS = np.array([0, 0.5, 1, 2, 4, 16, 64])
# A steady machine is assumed unless drift explains the runs better by this log likelihood.
_EVIDENCE = 1.5
# The fit takes cubic time, so it sees only the latest of the repeated runs.
_MAX_FITTED = 120


def log_drift(configs: Sequence[str], nodes: Sequence[str], scores: Mapping[int, float]) -> Floats:
    """For each run in order, the log of its node's speed at the time, where 0 is the usual.

    ``scores`` holds those of the runs that may be used for the fit, by their index.
    """
    counts = Counter(configs[index] for index in scores)
    fitted = sorted(index for index in scores if counts[configs[index]] > 1)[-_MAX_FITTED:]
    own = np.array([configs[index] for index in fitted])
    if len(fitted) - len(set(own)) < 2:
        return np.zeros(len(configs))
    with one_thread():
        # Differences between runs of one config, from which the config's level cancels out.
        contrasts = null_space((np.unique(own)[:, None] == own).astype(float))
        covariance = _covariance(nodes, fitted) @ contrasts
        eigenvalues, axes = np.linalg.eigh(contrasts.T @ covariance[fitted])
        seen = np.log([scores[index] for index in fitted]) @ contrasts @ axes
        variances = 1 + _STRENGTHS[:, None] * eigenvalues
        deviances = len(seen) * np.log((seen**2 / variances).sum(axis=1) + 1e-12)
        deviances += np.log(variances).sum(axis=1) + 2 * _EVIDENCE * (_STRENGTHS > 0)
        best = np.argmin(deviances)
        return np.asarray(_STRENGTHS[best] * covariance @ (axes @ (seen / variances[best])))


def _covariance(nodes: Sequence[str], fitted: list[int]) -> Floats:
    """The covariance of each run's drift with that of each fitted run."""
    so_far: Counter[str] = Counter()
    turns = np.empty(len(nodes))
    for index, node in enumerate(nodes):
        turns[index] = so_far[node] = so_far[node] + 1
    names = np.array(nodes)
    wandering = np.exp(-np.abs(turns[:, None] - turns[fitted]) / _MEMORY_RUNS)
    return np.asarray((names[:, None] == names[fitted]) * (1 + wandering))
