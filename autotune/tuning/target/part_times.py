"""Models the two parts of a run's time: that of collecting an env step, and that of an update.

Each has a fixed cost, which the envs or the samples of a batch share. So more envs gain less and
less and a larger batch costs more and more, where a power law would go straight on.

A short run may be off by half on a busy machine. That slows both parts alike, whereas most knobs
touch only one of them. So the other part tells how fast the machine was, and no knob is blamed.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, cho_factor, cho_solve

from autotune.stats.gaussian_process import GaussianProcess, Prior
from autotune.stats.intervals import Floats

TIME_PRIOR, TIME_NOISE = Prior(curvature=0.5, slope=0.2, remainder=0.05), 0.08
_MACHINE_NOISE = 0.25
# At some size, the fixed cost is half of a part. These are the offsets of its log that are tried.
_OFFSETS, _OFFSET_DEVIATION = np.linspace(-6, 6, 25), 2.0
_HALF_ENVS, _HALF_BATCH = 10, 500  # the usual sizes, for a small network on a CPU


class Inputs(NamedTuple):
    """A row for each config."""

    points: Floats
    # The log of what grows with the size, over the fixed cost, for a trainer that is like most.
    log_excess: Floats

    def rows(self, chosen: NDArray[np.intp | np.bool_]) -> "Inputs":
        return Inputs(self.points[chosen], self.log_excess[chosen])


def collecting(points: Floats, log_envs: Floats) -> Inputs:
    """For each env step, it is the shared cost that varies."""
    return Inputs(points, math.log(_HALF_ENVS) - log_envs)


def updating(points: Floats, log_batches: Floats) -> Inputs:
    return Inputs(points, log_batches - math.log(_HALF_BATCH))


@dataclass(frozen=True)
class Part:
    offset: float
    rest: GaussianProcess

    def predict(self, inputs: Inputs) -> tuple[Floats, Floats]:
        """The mean and the deviation of the log of its seconds."""
        rest, deviation = self.rest.predict(inputs.points)
        return rest + np.logaddexp(0, inputs.log_excess + self.offset), deviation


def fit_parts(inputs: list[Inputs], logs: Floats, counts: Floats) -> tuple[list[Part], Floats]:
    """The two parts, and the log of how much the machine slowed each row.

    ``logs`` has a column for each part, with NaN where it was not seen. A row is the mean of as
    many runs as ``counts`` says.
    """
    rows = [np.flatnonzero(~np.isnan(column)) for column in logs.T]
    inputs = [own.rows(seen) for own, seen in zip(inputs, rows, strict=True)]
    # What each offset leaves of a part's logs, as a column.
    left = [
        column[seen, None] - np.logaddexp(0, own.log_excess[:, None] + _OFFSETS)
        for own, column, seen in zip(inputs, logs.T, rows, strict=True)
    ]
    of_row = np.concatenate(rows)[:, None] == np.arange(len(logs))
    shared = of_row * _MACHINE_NOISE**2 / counts
    covariance = block_diag(*(_covariance(own.points) for own in inputs)) + shared @ of_row.T

    pairs = np.indices((len(_OFFSETS),) * 2).reshape(2, -1)
    errors = np.vstack([(own - own.mean(axis=0))[:, n] for own, n in zip(left, pairs, strict=True)])
    solved = cho_solve(cho_factor(covariance), errors)
    unusual = ((_OFFSETS[pairs] / _OFFSET_DEVIATION) ** 2).sum(axis=0)
    best = np.argmin((errors * solved).sum(axis=0) + unusual)
    slowing = shared.T @ solved[:, best]

    parts = []
    for own, values, seen, n in zip(inputs, left, rows, pairs[:, best], strict=True):
        rest = GaussianProcess.fit(own.points, values[:, n] - slowing[seen], TIME_NOISE, TIME_PRIOR)
        parts.append(Part(_OFFSETS[n], rest))
    return parts, slowing


def _covariance(points: Floats) -> Floats:
    zeros = np.zeros(len(points))
    weights = TIME_PRIOR.weights(points.shape[1], TIME_NOISE)
    return GaussianProcess(points, zeros, weights, zeros).covariance
