"""Copies a run's study into a database, where optuna-dashboard can show it."""

import hashlib
import json
import re
from itertools import count

import optuna

from autotune.errors import AutotuneError, SpaceError
from autotune.quiet_optuna import quietly
from autotune.records import SpeedMeasurement
from autotune.report.optuna_study import MEASURED, to_study
from autotune.store.run import Run
from autotune.workflows.outcome import Outcome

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
