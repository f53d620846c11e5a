"""A run as an Optuna study in the user's own values, and its copy in a database."""

import hashlib
import json
import math
import re
import warnings
from datetime import datetime, timedelta
from itertools import count

import optuna
from optuna.trial import TrialState

from autotune.errors import AutotuneError, SpaceError
from autotune.records.measurements import SpeedMeasurement
from autotune.report.outcome import Outcome
from autotune.space.values import in_order
from autotune.stats.pareto import dominates, scores
from autotune.store.run import Run
from autotune.tuning.parameters import distribution, new_study, param, quietly

MEASURED = "autotune:measured"  # marks our trials, among any that a user adds to the study
_WORST = {"max": -math.inf, "min": math.inf}  # Optuna has no value for what was not measured


def to_study(outcome: Outcome) -> optuna.Study:
    """Trials keep their numbers. Those that failed have the state FAIL."""
    space, objectives = outcome.experiment.space, outcome.axes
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
        is_beaten = any(dominates(points[leader], points[trial.number]) for leader in outcome.front)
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


_EXAMPLE = "Give a database URL, such as sqlite:///optuna.db."


def store_study(run: Run, outcome: Outcome, url: str) -> str:
    """Returns the study's name. No study that the database already has is changed."""
    if "://" not in url:
        raise SpaceError(f"--storage is not a URL. {_EXAMPLE}")
    if re.fullmatch(r"sqlite[+\w]*://(/(:memory:)?)?(\?.*)?", url):
        raise SpaceError(f"--storage names no file, so nothing would be kept. {_EXAMPLE}")
    if not outcome.trials:
        raise AutotuneError("Nothing has been measured yet, so there is no study to export.")
    study = to_study(outcome)
    try:
        with quietly():
            return _write(study, run, optuna.storages.RDBStorage(url))
    except Exception as error:  # each database driver has exceptions of its own
        raise SpaceError(_storage_error(url, error)) from None


def _search_id(run: Run) -> str:
    """The first measurement tells apart searches whose folders have the same name."""
    first = run.measurements[0]
    figures = first.metrics if isinstance(first, SpeedMeasurement) else first.seed
    marks = (run.header.trainer.name, first.started_at, first.wall_sec, figures)
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:8]


def _write(study: optuna.Study, run: Run, storage: optuna.storages.BaseStorage) -> str:
    taken, search_id = optuna.get_all_study_names(storage), _search_id(run)
    content = _content(study)
    for name in (name for name in taken if search_id in name):
        if _content(optuna.load_study(study_name=name, storage=storage)) == content:
            return name
    stem = f"{run.folder.resolve().name}-{search_id}"
    names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    name = next(name for name in names if name not in taken)
    # Optuna's public interface gives no other way to the storage of an in-memory study.
    optuna.copy_study(
        from_study_name=study.study_name,
        from_storage=study._storage,
        to_storage=storage,
        to_study_name=name,
    )
    return name


def _content(study: optuna.Study) -> object:
    """What autotune put into the study, without the notes and trials that a user has added."""
    exported = (trial for trial in study.trials if MEASURED in trial.system_attrs)
    trials = [(t.state, t.params, t.values, t.user_attrs, t.constraints) for t in exported]
    # NaN becomes text, so that it equals itself.
    return json.loads(
        json.dumps([study.directions, study.metric_names, trials]), parse_constant=str
    )


def _storage_error(url: str, error: BaseException) -> str:
    """The message, with the URL's password hidden, since messages end up in logs."""
    while error.__cause__:
        error = error.__cause__
    reason = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    hint = "Install that database driver." if isinstance(error, ImportError) else _EXAMPLE
    message = f"--storage {url.partition('?')[0]} cannot be written: {reason}. {hint}"
    return re.sub(r"(://[^:/@\s]*:)\S*@", r"\1***@", message)
