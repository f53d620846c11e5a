"""Copies a run's study into a database, where optuna-dashboard can show it."""

import hashlib
import re

import optuna

from autotune.errors import AutotuneError, SpaceError
from autotune.quiet_optuna import quietly
from autotune.records import SpeedMeasurement
from autotune.report.optuna_study import MEASURED, to_study
from autotune.store.run import Run
from autotune.workflows.outcome import Outcome

_EXAMPLE = "Give a database URL, such as sqlite:///optuna.db."


def store_study(run: Run, outcome: Outcome, url: str) -> str:
    """Replaces this run's earlier export, and nothing else. Returns the study's name."""
    if "://" not in url:
        raise SpaceError(f"--storage is not a URL. {_EXAMPLE}")
    if re.fullmatch(r"sqlite[+\w]*://(/(:memory:)?)?(\?.*)?", url):
        raise SpaceError(f"--storage names no file, so nothing would be kept. {_EXAMPLE}")
    if not outcome.trials:
        raise AutotuneError("Nothing has been measured yet, so there is no study to export.")
    study, name = to_study(outcome), _name(run)
    try:
        with quietly():
            _write(study, name, optuna.storages.RDBStorage(url))
    except AutotuneError:
        raise
    except Exception as error:  # each database driver has exceptions of its own
        raise SpaceError(_storage_error(url, error)) from None
    return name


def _name(run: Run) -> str:
    """The first measurement tells apart searches whose folders have the same name."""
    first = run.measurements[0]
    figures = first.metrics if isinstance(first, SpeedMeasurement) else first.seed
    marks = (run.header.trainer.name, first.started_at, first.wall_sec, figures)
    return f"{run.folder.resolve().name}-{hashlib.sha256(repr(marks).encode()).hexdigest()[:8]}"


def _write(study: optuna.Study, name: str, storage: optuna.storages.BaseStorage) -> None:
    if name in optuna.get_all_study_names(storage):
        earlier = optuna.load_study(study_name=name, storage=storage)
        if not all(MEASURED in trial.system_attrs for trial in earlier.trials):
            raise SpaceError(
                f"The study {name} has trials that autotune did not put there, so it is left as "
                "it is. Rename it, or give another --storage."
            )
        if _content(earlier) == _content(study):
            return
        optuna.delete_study(study_name=name, storage=storage)  # finished trials cannot be edited
    # Optuna's public interface gives no other way to the storage of an in-memory study.
    optuna.copy_study(
        from_study_name=study.study_name,
        from_storage=study._storage,
        to_storage=storage,
        to_study_name=name,
    )


def _content(study: optuna.Study) -> object:
    trials = [(t.state, t.params, t.values, t.user_attrs, t.constraints) for t in study.trials]
    return study.directions, study.metric_names, trials


def _storage_error(url: str, error: BaseException) -> str:
    """The message, with the URL's password hidden, since messages end up in logs."""
    while error.__cause__:
        error = error.__cause__
    reason = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    hint = "Install that database driver." if isinstance(error, ImportError) else _EXAMPLE
    message = f"--storage {url.partition('?')[0]} cannot be written: {reason}. {hint}"
    return re.sub(r"(://[^:/@\s]*:)\S*@", r"\1***@", message)
