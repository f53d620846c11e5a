"""Fits the scaling law to the learning runs, and says how much doubt about it remains."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from autotune.stats.gaussian_process import GaussianProcess
from autotune.stats.intervals import Floats
from autotune.tuning.target.scaling_law import ScalingLaw

_REACH = 1.5  # in deviations, at which the parameters are tried


def fit_law(
    law: ScalingLaw, runs: GaussianProcess, is_least: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """The most probable offsets of the parameters, and what they leave of the runs' log times.

    The times are the values of ``runs``. Those that are only lower bounds may be exceeded freely.
    """

    def left(offsets: Floats) -> Floats:
        errors = runs.values - law.log_times(offsets)
        if is_least.all():
            return errors
        return np.where(is_least, np.maximum(errors, errors[~is_least].mean()), errors)

    def standard_errors(offsets: Floats) -> Floats:
        return np.concatenate([runs.whiten(left(offsets)), offsets])

    offsets = least_squares(standard_errors, np.zeros(law.parameter_count), ftol=1e-3).x
    return offsets, left(offsets)


class LawDoubt:
    """Tries the law on both sides of its fit, along each axis of the parameters' posterior.

    Slopes alone would mislead, since a rate that may be far too high cannot be as far too good.
    ``law`` is for the points of ``rest``, the process of what the law leaves.
    """

    def __init__(self, law: ScalingLaw, offsets: Floats, rest: GaussianProcess) -> None:
        self._offsets, self._rest = offsets, rest
        identity = np.eye(law.parameter_count)
        slopes = rest.whiten(self._moves(law, identity / 2) - self._moves(law, -identity / 2))
        precisions, axes = np.linalg.eigh(identity + slopes.T @ slopes)
        steps = _REACH * (axes / np.sqrt(precisions)).T
        self._steps = np.vstack([steps, -steps])
        self._known_moves = self._moves(law, self._steps)

    def variance(self, law: ScalingLaw, points: Floats) -> Floats:
        """Of each config's log time, on the side of sooner."""
        # A change in the law counts only as far as the process would not make up for it.
        moves = self._moves(law, self._steps) - self._rest.predict_from(self._known_moves, points)
        forth, back = np.split(moves / _REACH, 2, axis=1)
        sooner = np.minimum(np.minimum(forth, back), 0)
        return np.asarray((sooner**2).sum(axis=1))

    def _moves(self, law: ScalingLaw, steps: Floats) -> Floats:
        """A column for each step of the offsets, with the change in each config's log time."""
        moved = [law.log_times(self._offsets + step) for step in steps]
        return np.asarray((moved - law.log_times(self._offsets)).T)
