"""A run as an Optuna study, in the user's own values and units."""

import math
import warnings
from datetime import datetime, timedelta

import optuna
from optuna.trial import TrialState

from autotune.config.values import in_order
from autotune.quiet_optuna import new_study
from autotune.stats.pareto import dominates, scores
from autotune.workflows.optuna_parameters import distribution, param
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
    by_knob = {name: distribution(values) for name, values in axes.items()}
    points = {t.number: scores(t.with_gpu_zeros(t.metrics), objectives) for t in outcome.trials}
    for trial in outcome.trials:
        params = {n: param(trial.config[n], axes[n]) for n in axes if n in trial.config}
        constraints = {constraint.name: constraint.excess for constraint in trial.constraints}
        constraints["in_space"] = float(bool(trial.exclusion))
        constraints["measured_in_full"] = float(bool(trial.why_stopped))
        is_beaten = any(dominates(points[own], points[trial.number]) for own in outcome.front)
        is_tie = trial.eligible and trial.number not in outcome.front and not is_beaten
        constraints["beyond_noise"] = float(is_tie)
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
