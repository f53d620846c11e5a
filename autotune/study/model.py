"""Tells an Optuna study the trials, and asks it which candidate to measure."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from optuna.trial import TrialState, create_trial

from autotune.analysis.statistics import Floats
from autotune.analysis.threads import one_thread
from autotune.analysis.trials import Trial
from autotune.records import RATE, Config
from autotune.space.space import Space
from autotune.space.values import identity, in_order, is_number
from autotune.study.sampler import CandidateSampler
from autotune.study.studies import new_study

# A fit takes cubic time, so beyond this many trials it sees the fastest half and the latest half.
_MAX_FITTED = 60
# A ratio of 0 lies endlessly far outside the guard, and would flatten all the other trials.
_MAX_EXCESS = 5.0


def most_promising(
    space: Space,
    trials: Sequence[Trial],
    running: Sequence[Config],
    candidates: Sequence[Config],
    objectives: Mapping[str, str],
    seed: int,
) -> Config:
    trials = _fitted(trials)
    known = [*(trial.config for trial in trials), *running]
    points = _coordinates(space, known, candidates)
    sampler = CandidateSampler(points[len(known) :], seed)
    study = new_study(dict.fromkeys(objectives, "max"), sampler)
    told = [*_results(trials, objectives), *[{"state": TrialState.RUNNING}] * len(running)]
    study.add_trials(
        create_trial(params=sampler.params(point), distributions=sampler.distributions, **result)
        for point, result in zip(points, told, strict=False)
    )
    with one_thread():
        study.ask(sampler.distributions)
    return candidates[sampler.chosen]


def _fitted(trials: Sequence[Trial]) -> list[Trial]:
    by_speed = sorted(trials, key=lambda trial: (trial.feasible, trial.looked.get(RATE, 0.0)))
    half = _MAX_FITTED // 2
    kept = trials if len(trials) <= _MAX_FITTED else [*by_speed[-half:], *trials[-half:]]
    return list({trial.number: trial for trial in kept}.values())


def _coordinates(space: Space, known: Sequence[Config], candidates: Sequence[Config]) -> Floats:
    """A row for each config. Sizes are on a log scale, and a choice that was tried has a column."""
    columns: list[Any] = []
    for name, listed in space.knobs.items():
        values = in_order([*listed, space.baseline[name]])
        own = [config[name] for config in (*known, *candidates)]
        if len(values) == 1:
            continue
        if not all(map(is_number, values)):
            names = np.array([identity(value) for value in own])
            tried = sorted(set(names[: len(known)]))
            columns += [names == choice for choice in (tried if len(values) > 2 else tried[:1])]
        elif values[0] > 0:
            columns.append(
                np.log(np.array(own, float) / values[0]) / math.log(values[-1] / values[0])
            )
        else:
            columns.append(np.searchsorted(values, own) / (len(values) - 1))
    return np.asarray(np.clip(np.array(columns, float).T, 0, 1))


def _results(trials: Sequence[Trial], objectives: Mapping[str, str]) -> list[dict[str, Any]]:
    """Speed comes first, as its log. The other objectives are shares of their highest value."""
    names = sorted(objectives, key=lambda name: name != RATE)
    highest = {name: max(t.looked.get(name, 0.0) for t in trials) or 1.0 for name in names}

    def value(trial: Trial, name: str) -> float:
        share = trial.looked.get(name, 0.0) / highest[name]
        return (math.log(share) if name == RATE else share) * (objectives[name] == "max" or -1)

    return [
        {
            "values": [value(trial, name) for name in names],
            "constraints": {
                constraint.name: min(max(constraint.excess, -_MAX_EXCESS), _MAX_EXCESS)
                for constraint in trial.constraints
            },
        }
        if trial.runs
        else {"state": TrialState.FAIL}
        for trial in trials
    ]
