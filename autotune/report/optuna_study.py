"""A run as an Optuna study, in the user's own values and units."""

import math
import warnings
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

import optuna
from optuna import distributions
from optuna.trial import TrialState

from autotune.config.values import in_order, is_number
from autotune.quiet_optuna import new_study
from autotune.text import literal
from autotune.workflows.outcome import Outcome

MEASURED = "autotune:measured"  # marks our trials, among any that a user adds to the study
_WORST = {"max": -math.inf, "min": math.inf}  # Optuna has no value for what was not measured


def to_study(outcome: Outcome) -> optuna.Study:
    """Trials keep their numbers. Those that failed have the state FAIL."""
    space, objectives = outcome.experiment.space, outcome.experiment.front_objectives
    study = new_study(objectives)
    study.set_user_attr("objectives", list(objectives))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        study.set_metric_names(list(objectives))
    axes = {
        name: in_order([*values, *(t.config[name] for t in outcome.trials if name in t.config)])
        for name, values in space.knobs.items()
    }
    by_knob = {name: _distribution(values) for name, values in axes.items()}
    for trial in outcome.trials:
        params = {n: _param(trial.config[n], axes[n]) for n in axes if n in trial.config}
        constraints = {constraint.name: constraint.excess for constraint in trial.constraints}
        constraints["in_space"] = float(bool(trial.exclusion))
        constraints["measured_in_full"] = float(bool(trial.why_stopped))
        measured = trial.with_gpu_zeros(trial.metrics)
        values = [measured.get(name, _WORST[way]) for name, way in objectives.items()]
        frozen = optuna.trial.create_trial(
            state=TrialState.FAIL if trial.failure else TrialState.COMPLETE,
            values=None if trial.failure else values,
            params=params,
            distributions={name: by_knob[name] for name in params},
            user_attrs={"status": trial.status.value, "reason": trial.note, **trial.metrics},
            system_attrs={MEASURED: True},
            constraints=constraints,
        )
        if (run := next(iter(trial.explored), trial.failure)) and run.started_at:
            # Optuna's times are local, and carry no zone.
            start = datetime.fromisoformat(run.started_at).astimezone().replace(tzinfo=None)
            frozen.datetime_start = start
            frozen.datetime_complete = start + timedelta(seconds=run.wall_sec)
        study.add_trial(frozen)
    return study


def _distribution(values: list[Any]) -> distributions.BaseDistribution:
    """Numbers get an axis, which is logarithmic where that spreads them more evenly."""
    if not all(map(is_number, values)):
        return distributions.CategoricalDistribution([_param(value, values) for value in values])
    low, high = values[0], values[-1]
    log = low > 0 and _widest_gap([math.log(value) for value in values]) < _widest_gap(values)
    if all(isinstance(value, int) for value in values):
        return distributions.IntDistribution(low, high, log=log)
    return distributions.FloatDistribution(low, high, log=log)


def _widest_gap(rising: list[float]) -> float:
    """The widest gap between neighbours, as a share of the whole axis."""
    span = (rising[-1] - rising[0]) or 1
    return max(((b - a) / span for a, b in pairwise(rising)), default=1)


def _param(value: Any, among: list[Any]) -> Any:
    """Optuna's plots sort a knob's choices and pass over None, so a mixture becomes text."""
    if all(map(is_number, among)) or {type(other) for other in among} in ({bool}, {str}):
        return value
    return literal(value)
