"""Estimates how a node's speed drifted, from the configs that were measured more than once.

A run's log score is modelled as its config's level, plus its node's drift, plus noise. The drift
is a Gaussian process over the node's runs, with a constant part and a part that wanders. It may
also jump, as when another program starts. A process that only wanders would spread such a jump
over many runs, and so favour the configs that were run before it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg import null_space

from autotune.stats.intervals import Floats
from autotune.stats.threads import one_thread

# After this many runs on a node, little is left of a change in its speed.
_MEMORY_RUNS = 10
# Candidates for the variance of the drift and of a jump, as multiples of the noise's. The likeliest
# is taken.
_STRENGTHS = np.array([0, 0.5, 1, 2, 4, 16, 64])
_JUMP_STRENGTHS = np.array([8, 64, 512, 4096])
_MOST_JUMPS = 3
# A steady machine is assumed unless drift explains the runs better by this log likelihood. Each
# jump must add as much again, plus the log of the number of places that were tried for it.
_EVIDENCE = 1.5
# The fit takes cubic time, so it sees only the latest of the repeated runs.
_MAX_FITTED = 120


@dataclass(frozen=True)
class _Fit:
    deviance: float  # with a penalty for the drift and for each jump
    drift: Floats


def log_drift(configs: Sequence[str], nodes: Sequence[str], scores: Mapping[int, float]) -> Floats:
    """For each run in order, the log of its node's speed at the time, where 0 is the usual.

    ``scores`` holds those of the runs that may be used for the fit, by their index.
    """
    counts = Counter(configs[index] for index in scores)
    fitted = sorted(index for index in scores if counts[configs[index]] > 1)[-_MAX_FITTED:]
    labels = np.array([configs[index] for index in fitted])
    if len(fitted) - len(set(labels)) < 2:
        return np.zeros(len(configs))
    with one_thread():
        # Differences between runs of one config, from which the config's level cancels out.
        contrasts = null_space((np.unique(labels)[:, None] == labels).astype(float))
        covariance = _covariance(nodes, fitted) @ contrasts
        eigenvalues, axes = np.linalg.eigh(contrasts.T @ covariance[fitted])
        contrasts, covariance = contrasts @ axes, covariance @ axes
        seen = np.log([scores[index] for index in fitted]) @ contrasts
        jumps = _jumps(nodes, fitted)
        seen_jumps = contrasts.T @ jumps[fitted]
        fits = (_fit(s, seen, eigenvalues, covariance, jumps, seen_jumps) for s in _STRENGTHS)
        return min(fits, key=lambda fit: fit.deviance).drift


def _fit(
    strength: float,
    seen: Floats,
    eigenvalues: Floats,
    covariance: Floats,
    jumps: Floats,
    seen_jumps: Floats,
) -> _Fit:
    """Adds the likeliest jumps to a drift of this strength, while they have enough evidence."""
    variances = 1 + strength * eigenvalues
    precision, chosen = np.diag(1 / variances), []
    penalty = np.log(variances).sum() + 2 * _EVIDENCE * (strength > 0)
    squares = seen @ precision @ seen
    deviance = len(seen) * np.log(squares + 1e-12) + penalty
    for _ in range(_MOST_JUMPS if jumps.size else 0):
        # A jump adds a matrix of rank one to the covariance, so Sherman-Morrison applies.
        weighted = precision @ seen_jumps
        growth = 1 + _JUMP_STRENGTHS[:, None] * (weighted * seen_jumps).sum(axis=0)
        gains = _JUMP_STRENGTHS[:, None] / growth
        left = np.maximum(squares - gains * (seen @ weighted) ** 2, 0)
        penalties = penalty + np.log(growth) + 2 * (_EVIDENCE + np.log(jumps.shape[1]))
        deviances = len(seen) * np.log(left + 1e-12) + penalties
        size, place = best = np.unravel_index(np.argmin(deviances), deviances.shape)
        if deviances[best] >= deviance:
            break
        deviance, squares, penalty = deviances[best], left[best], penalties[best]
        precision -= gains[best] * np.outer(weighted[:, place], weighted[:, place])
        chosen.append((place, _JUMP_STRENGTHS[size]))
    weights = precision @ seen
    drift = strength * covariance @ weights
    for place, variance in chosen:
        height, rise = variance * seen_jumps[:, place] @ weights, jumps[:, place]
        # A run within the gap may lie on either side of the jump. It is put on the slow side, which
        # raises its corrected score, so that it is repeated if it may be the best.
        drift += np.minimum(height * np.floor(rise), height * np.ceil(rise)) - height * rise.mean()
    return _Fit(float(deviance), drift)


def _jumps(nodes: Sequence[str], fitted: list[int]) -> Floats:
    """A column for each gap between two fitted runs of a node: a rise by 1 across that gap.

    A jump needs two runs on each side, or it could not be told from one lucky or unlucky run.
    """
    names, indices = np.array(nodes), np.arange(len(nodes))
    columns = [
        (names == node) * np.interp(indices, gap, [0, 1])
        for node in dict.fromkeys(nodes)
        for gap in pairwise([index for index in fitted if nodes[index] == node][1:-1])
    ]
    return np.reshape(columns, (-1, len(nodes))).T


def _covariance(nodes: Sequence[str], fitted: list[int]) -> Floats:
    """The covariance of each run's drift with that of each fitted run."""
    so_far: Counter[str] = Counter()
    turns = np.empty(len(nodes))
    for index, node in enumerate(nodes):
        turns[index] = so_far[node] = so_far[node] + 1
    names = np.array(nodes)
    wandering = np.exp(-np.abs(turns[:, None] - turns[fitted]) / _MEMORY_RUNS)
    return np.asarray((names[:, None] == names[fitted]) * (1 + wandering))
