"""A run as an Optuna study, in the user's own values and units."""

import json
from collections.abc import Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import TrialState

from autotune.analysis.outcome import Outcome
from autotune.space.values import in_order

_DIRECTIONS = {"max": StudyDirection.MAXIMIZE, "min": StudyDirection.MINIMIZE}


def new_study(
    objectives: Mapping[str, str], sampler: optuna.samplers.BaseSampler | None = None
) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces every study
    try:
        directions = [_DIRECTIONS[direction] for direction in objectives.values()]
        return optuna.create_study(study_name="autotune", directions=directions, sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)


def to_study(outcome: Outcome) -> optuna.Study:
    """Trials keep their numbers. Those that failed have the state FAIL."""
    space, study = outcome.space, new_study(outcome.space.objectives)
    study.set_user_attr("objectives", list(space.objectives))
    distributions: dict[str, BaseDistribution] = {}
    for name, values in space.knobs.items():
        tried = [trial.config[name] for trial in outcome.trials if name in trial.config]
        distributions[name] = CategoricalDistribution(
            [_choice(value) for value in in_order([*values, *tried])]
        )
    for trial in outcome.trials:
        params = {name: _choice(trial.config[name]) for name in space.knobs if name in trial.config}
        constraints = {constraint.name: constraint.excess for constraint in trial.constraints}
        values = [trial.metrics.get(name, 0.0) for name in space.objectives]
        study.add_trial(
            optuna.trial.create_trial(
                state=TrialState.FAIL if trial.failure else TrialState.COMPLETE,
                values=None if trial.failure else values,
                params=params,
                distributions={name: distributions[name] for name in params},
                user_attrs={"status": trial.status.value, "reason": trial.reason, **trial.metrics},
                constraints={**constraints, "in_space": 1.0 if trial.exclusion else 0.0},
            )
        )
    return study


def _choice(value: Any) -> Any:
    """Optuna's choices are scalars."""
    return json.dumps(value) if isinstance(value, list | dict) else value
