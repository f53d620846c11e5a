"""Asks an Optuna study, with its Gaussian-process sampler, which candidate to measure."""

import contextlib
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import optuna
import torch
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from autotune.analysis.trials import Trial
from autotune.records import RATE, Config
from autotune.space.space import Space
from autotune.space.values import identity, in_order, is_number
from autotune.study.export import new_study

# A fit takes cubic time, so beyond this many trials it sees the fastest half and the latest half.
_MAX_FITTED = 100


class _Axes:
    """Knobs as indices into their values, which puts powers of two on an even scale."""

    def __init__(self, space: Space) -> None:
        self._indices: dict[str, dict[str, int]] = {}
        self.distributions: dict[str, BaseDistribution] = {}
        for name, listed in space.knobs.items():
            values = in_order([*listed, space.baseline[name]])
            if len(values) > 1:
                self._indices[name] = {identity(value): i for i, value in enumerate(values)}
                self.distributions[name] = (
                    IntDistribution(0, len(values) - 1)
                    if all(map(is_number, values))
                    else CategoricalDistribution(range(len(values)))
                )

    def params(self, config: Config) -> dict[str, int]:
        return {name: indices[identity(config[name])] for name, indices in self._indices.items()}


class _CandidateSampler(optuna.samplers.GPSampler):
    """Maximises the acquisition over given candidates, instead of over the whole box.

    The stock sampler knows nothing of rules, and repeats configs.
    """

    def __init__(self, candidates: list[dict[str, int]], seed: int) -> None:
        super().__init__(seed=seed, n_startup_trials=1)
        self._candidates = candidates

    def _optimize_acqf(self, acqf: Any, best_params: Any) -> Any:
        points = acqf.search_space.get_normalized_params(self._candidates, self._candidates)
        return points[np.argmax(np.nan_to_num(acqf.eval_acqf_no_grad(points), nan=-np.inf))]


def most_promising(
    space: Space,
    trials: Sequence[Trial],
    candidates: Sequence[Config],
    objectives: Mapping[str, str],
    seed: int,
) -> Config:
    axes = _Axes(space)
    encoded = [axes.params(point) for point in candidates]
    study = new_study(objectives, _CandidateSampler(encoded, seed))
    with _quiet_and_on_one_thread():
        study.add_trials(_told(_fitted(trials), axes, objectives))
        asked = study.ask(axes.distributions).params
    # The nearest, which is the very one unless an Optuna release has stopped calling the hook.
    distances = [sum(abs(params[name] - asked[name]) for name in asked) for params in encoded]
    return candidates[distances.index(min(distances))]


def _fitted(trials: Sequence[Trial]) -> list[Trial]:
    by_speed = sorted(trials, key=lambda trial: (trial.feasible, trial.metrics.get(RATE, 0.0)))
    half = _MAX_FITTED // 2
    kept = trials if len(trials) <= _MAX_FITTED else [*by_speed[-half:], *trials[-half:]]
    return list({trial.number: trial for trial in kept}.values())


def _told(
    trials: Sequence[Trial], axes: _Axes, objectives: Mapping[str, str]
) -> Iterator[optuna.trial.FrozenTrial]:
    """Samplers ignore failed trials, so a failure is told as the worst result, and infeasible."""
    measured = [trial for trial in trials if trial.runs]
    worst = [
        (min if direction == "max" else max)(_value(trial, name) for trial in measured)
        for name, direction in objectives.items()
    ]
    excesses = {t.number: {c.name: c.excess for c in t.constraints} for t in measured}
    # Each constraint costs a fit, and one that nothing has broken would teach nothing.
    broken = sorted({name for own in excesses.values() for name in own if own[name] > 0})
    typical = {name: fmean(own[name] for own in excesses.values()) for name in broken}
    for trial in trials:
        constraints = {name: excesses.get(trial.number, typical)[name] for name in broken}
        if len(measured) < len(trials):
            constraints["failed"] = -1.0 if trial.runs else 1.0
        yield optuna.trial.create_trial(
            params=axes.params(trial.config),
            distributions=axes.distributions,
            values=[_value(trial, name) for name in objectives] if trial.runs else worst,
            constraints=constraints,
        )


def _value(trial: Trial, metric: str) -> float:
    """The run that was explored: a finalist's later ones were taken at another time."""
    value = (trial.explored or trial).metrics.get(metric, 0.0)
    return math.log(value) if metric == RATE else value


@contextlib.contextmanager
def _quiet_and_on_one_thread() -> Iterator[None]:
    """The matrices are tiny, and idle workers of a thread pool would spin into the next trial."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with warnings.catch_warnings(action="ignore"), torch.inference_mode(False):
            yield
    finally:
        torch.set_num_threads(threads)
