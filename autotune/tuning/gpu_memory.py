"""Estimates a config's GPU memory from the trials so far, so that one too large is never run.

Memory is a constant plus terms such as the batch, or the envs times the rollout. Every sum of one
or two such terms that fits all trials is a model, and a config is left out only if all agree.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, combinations_with_replacement

import numpy as np

from autotune.analysis.finding import Finding
from autotune.analysis.trials import Trial, gpu_memory_share
from autotune.records.measurements import Config
from autotune.records.text import plural
from autotune.space.experiment import Experiment
from autotune.stats.intervals import Floats

_LEAST_TRIALS = 4
_MOST_KNOBS = 8  # beyond this, some model would fit by chance
# A model fits if it misses no trial by more than this share of the range that the trials cover.
_TOLERANCE = 0.05
# A range under this share of the memory may be only the allocator's rounding.
_LEAST_RANGE = 0.02
# torch's allocator keeps more than it needs while it can, so an estimate must be this far over.
_TOO_LARGE = 1.25
_MOST_COUNTED = 10_000


def that_may_fit(
    experiment: Experiment, shares: Sequence[tuple[Config, float | None]], candidates: list[Config]
) -> list[Config]:
    """``shares`` has each tried config, with the share of a GPU's free memory that it took."""
    known = [(config, share) for config, share in shares if share]
    if len(known) < _LEAST_TRIALS or not candidates:
        return candidates
    configs = [config for config, _ in known]
    terms = _terms(experiment, [*configs, *candidates])
    least = _least_estimates(
        terms[: len(known)], np.array([s for _, s in known]), terms[len(known) :]
    )
    # Nothing is known of a word, a switch or a count of GPUs that no trial has had.
    others = [name for name in experiment.space.knobs if name not in _sizes(experiment)]
    return [
        config
        for config, share in zip(candidates, least, strict=True)
        if share < _TOO_LARGE
        or any(all(config[name] != other[name] for other in configs) for name in others)
    ]


def gpu_memory_limit(experiment: Experiment, trials: Sequence[Trial]) -> Iterator[Finding]:
    space = experiment.space
    if not experiment.machine.gpus or space.grid.found > _MOST_COUNTED:
        return
    known = [trial for trial in trials if not trial.exclusion]
    tried = {space.key(trial.config) for trial in known}
    untried = [
        point for point in map(space.config, space.grid.points()) if space.key(point) not in tried
    ]
    shares = [(trial.config, gpu_memory_share(experiment.machine, trial.runs)) for trial in known]
    if count := len(untried) - len(that_may_fit(experiment, shares, untried)):
        yield Finding(
            "gpu_memory_limit",
            f"By the memory that the trials took, {plural(count, 'untried config')} would not fit "
            "on the GPU. The search leaves such configs out.",
            {"configs": count},
        )


def _sizes(experiment: Experiment) -> list[str]:
    """The knobs that memory may grow with."""
    space = experiment.space
    return [
        name
        for name, values in space.knobs.items()
        if name != "num_gpus"
        and all(type(value) is int for value in (*values, space.baseline[name]))
    ]


def _terms(experiment: Experiment, configs: Sequence[Config]) -> Floats:
    """A row for each config, and a column for each knob and each product of two."""
    names = _sizes(experiment)
    if not 0 < len(names) <= _MOST_KNOBS:
        return np.empty((len(configs), 0))
    knobs = np.array([[config[name] for config in configs] for name in names], dtype=float)
    products = [a * b for a, b in combinations_with_replacement(knobs, 2)]
    return np.array([*knobs, *products]).T


def _least_estimates(terms: Floats, shares: Floats, new_terms: Floats) -> Floats:
    """For each row of ``new_terms``. It is 0 if no model fits."""
    spread, estimates = np.ptp(shares), []
    columns = range(terms.shape[1]) if spread >= _LEAST_RANGE else range(0)
    for chosen in map(list, (*combinations(columns, 1), *combinations(columns, 2))):
        design = np.column_stack([np.ones(len(terms)), terms[:, chosen]])
        weights = np.linalg.lstsq(design, shares, rcond=None)[0]
        if (weights[1:] >= 0).all() and abs(design @ weights - shares).max() <= _TOLERANCE * spread:
            estimates.append(weights[0] + new_terms[:, chosen] @ weights[1:])
    return np.min(estimates, axis=0) if estimates else np.zeros(len(new_terms))
