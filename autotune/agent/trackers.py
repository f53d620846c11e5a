"""Keeps experiment trackers off in a trial, whatever the trainer or its settings files choose.

The trackers' variables are pinned. Arguments and some settings files rank above variables, so the
functions in ``_RULES`` are wrapped as well. A rule that does not fit the installed version is
passed over, which leaves the variables.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    Arguments = dict[str, Any]
    Function = Callable[..., Any]
    Rule = Callable[[Function], Function]

PINNED_VARIABLE = "AUTOTUNE_TRACKERS"  # holds the variables to pin, as JSON
MLFLOW_STORE_VARIABLE = "AUTOTUNE_MLFLOW_STORE"  # holds the URI of the server's stand-in

_pinned: dict[str, str] = {}


def start() -> list[str]:
    """Pins the variables, and returns the modules that ``attach`` must get after their import."""
    _pinned.update(json.loads(os.environ[PINNED_VARIABLE]))
    set_variable = type(os.environ).__setitem__

    def set_unless_pinned(environ: Any, name: Any, value: Any) -> None:
        set_variable(environ, name, _pinned.get(name, value))

    type(os.environ).__setitem__ = set_unless_pinned  # type: ignore[method-assign]
    os.environ.update(_pinned)  # a shell script or a parent process may have changed them
    return [module for switch in _RULES if switch in _pinned for module in _RULES[switch]]


def attach(module: ModuleType) -> None:
    # Removing a variable stays possible, since os.environ.clear() would otherwise never end.
    os.environ.update(_pinned)
    for modules in _RULES.values():
        for path, rule in modules.get(module.__name__, {}).items():
            with contextlib.suppress(Exception):
                _wrap(module, path, rule)


def _wrap(module: ModuleType, path: str, rule: Rule) -> None:
    """``path`` is ``function`` or ``Class.method``."""
    class_name, _, name = path.rpartition(".")
    owner = getattr(module, class_name) if class_name else module
    original = vars(owner)[name]
    function = original.__func__ if isinstance(original, classmethod) else original
    if isinstance(function, type) or not callable(function):
        return
    wrapper = functools.wraps(function)(rule(function))
    setattr(owner, name, wrapper if function is original else classmethod(wrapper))
    # The library's other modules have imported the function by name, and pickle looks for it there.
    package = module.__name__.partition(".")[0]
    for other_name, other in sys.modules.copy().items():
        if other_name.partition(".")[0] == package:
            with contextlib.suppress(AttributeError):
                names = object.__getattribute__(other, "__dict__")  # wakes no lazy module
                if names.get(name) is original:
                    names[name] = wrapper


def _around(
    before: Callable[[Arguments], object] = lambda arguments: None,
    after: Callable[[Any], Any] = lambda result: result,
) -> Rule:
    """``before`` may change the arguments, and ``after`` gives the result. Either may fail."""

    def rule(function: Function) -> Function:
        positional, names = _parameters(function)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with contextlib.suppress(Exception):
                arguments = {**dict(zip(positional, args)), **kwargs}
                before(arguments)
                in_order = [arguments.pop(name) for name in positional[: len(args)]]
                args = (*in_order, *args[len(in_order) :])
                kwargs.update((name, arguments[name]) for name in names if name in arguments)
            result = function(*args, **kwargs)
            with contextlib.suppress(Exception):
                result = after(result)
            return result

        return wrapper

    return rule


def _parameters(function: Function) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the positional parameters, and of all that have a name."""
    import inspect

    # On Python 3.14, inspect.signature evaluates annotations, which can fail.
    code = inspect.unwrap(function).__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    first = int(inspect.ismethod(function))
    return names[first : code.co_argcount], names[first:]


def _forcing(after: Callable[[Any], Any] = lambda result: result, **forced: object) -> Rule:
    """Replaces these arguments, as far as the function has them."""
    return _around(lambda arguments: arguments.update(forced), after)


def _skipping(result: object) -> Rule:
    return lambda function: lambda *args, **kwargs: result


def _with_folder(run: Any) -> Any:
    """Scripts save models in ``run.dir``, which a disabled run names but does not make."""
    os.makedirs(run.dir, exist_ok=True)
    return run


def _neptune_in_memory(arguments: Arguments) -> None:
    """Unlike an offline run, a debug run lets the script fetch what it has set, and its id."""
    if arguments.get("mode") != "read-only":  # that logs nothing, and the script needs its answers
        arguments.update(mode="debug", with_id=None)


def _mlflow_store_for(uri: Any) -> Any:
    """The stand-in for a server. A store on this machine stays, as the script may read from it."""
    scheme, has_scheme, _ = str(uri).partition(":")
    is_remote = scheme not in ("file", "sqlite") if has_scheme else scheme.startswith("databricks")
    return os.environ[MLFLOW_STORE_VARIABLE] if is_remote else uri


def _is_stand_in(store: Any) -> bool:
    return bool(store.artifact_root_uri == os.environ[MLFLOW_STORE_VARIABLE])


def _add_experiment(store: Any, experiment_id: str) -> None:
    """The stand-in starts empty, so it makes up whatever the script expects the server to have."""
    if _is_stand_in(store) and experiment_id and not store._has_experiment(experiment_id):
        is_inherited = experiment_id == os.environ.get("MLFLOW_EXPERIMENT_ID")
        name = is_inherited and os.environ.get("MLFLOW_EXPERIMENT_NAME")
        store._create_experiment_with_id(name or experiment_id, experiment_id, None, None)


def _add_named_experiment(store: Any, name: str) -> None:
    # MLflow refuses an inherited name and an inherited id that are not of the same experiment.
    _add_experiment(store, os.environ.get("MLFLOW_EXPERIMENT_ID", ""))
    if _is_stand_in(store) and store.get_experiment_by_name(name) is None:
        store.create_experiment(name)


def _add_run(store: Any, run_id: str) -> None:
    find = type(store)._find_run_root.__wrapped__
    if _is_stand_in(store) and find(store, run_id)[1] is None:
        # MLflow resumes only a run of the active experiment, and chooses each new run's id itself.
        experiment_id = sys.modules["mlflow.tracking.fluent"]._active_experiment_id
        made_id = store.create_run(experiment_id, "", 0, [], None).info.run_id
        folder = find(store, made_id)[1]
        with open(os.path.join(folder, "meta.yaml"), "r+") as file:
            text = file.read().replace(made_id, run_id)
            file.seek(0)
            file.write(text)
            file.truncate()
        os.rename(folder, os.path.join(os.path.dirname(folder), run_id))


# By a variable that is pinned while the tracker is off, then by module, and then by function.
_RULES: dict[str, dict[str, dict[str, Rule]]] = {
    "WANDB_MODE": {
        "wandb": {"init": _forcing(_with_folder, mode="disabled"), "login": _skipping(True)},
    },
    "SWANLAB_MODE": {
        "swanlab": {"init": _forcing(_with_folder, mode="disabled"), "login": _skipping(True)},
    },
    "NEPTUNE_MODE": {
        "neptune": {
            f"{kind}.__init__": _around(_neptune_in_memory)
            for kind in ("Run", "Project", "Model", "ModelVersion")
        },
        "neptune_scale": {"Run.__init__": _forcing(mode="disabled")},
    },
    "CLEARML_OFFLINE_MODE": {
        "clearml.backend_api.session.defs": {},  # the variable is read just after this import
        "clearml.utilities.check_updates": {
            "CheckPackageUpdates.check_new_package_available": _skipping(None),  # even if offline
        },
        "clearml": {
            "Task.set_offline": _forcing(offline_mode=True),
            "Task.init": _forcing(output_uri=False),
            "Task.execute_remotely": _skipping(None),
            "OutputModel.update_weights": _skipping(""),  # it raises while offline
        },
    },
    "COMET_START_ONLINE": {
        "comet_ml": {
            "Experiment.__init__": _forcing(disabled=True),
            "start": _forcing(online=False, mode=None),
            "Experiment.log_artifact": _skipping(None),  # both raise without a server
            "OfflineExperiment.log_artifact": _skipping(None),
            "login": _skipping(None),
            "init": _skipping(None),
        },
    },
    "MLFLOW_ALLOW_FILE_STORE": {
        "mlflow": {"login": _skipping(None)},
        "mlflow.tracking._tracking_service.utils": {
            "get_tracking_uri": _around(after=_mlflow_store_for),
            "_resolve_tracking_uri": _around(after=_mlflow_store_for),
        },
        "mlflow.tracking._model_registry.utils": {
            "_resolve_registry_uri": _around(after=_mlflow_store_for),
        },
        "mlflow.tracking._tracking_service.client": {
            "TrackingServiceClient.get_experiment_by_name": _around(
                lambda given: _add_named_experiment(given["self"].store, given["name"])
            ),
        },
        "mlflow.store.tracking.file_store": {
            "FileStore.create_experiment": _forcing(artifact_location=None),
            "FileStore.get_experiment": _around(
                lambda given: _add_experiment(given["self"], given["experiment_id"])
            ),
            "FileStore._find_run_root": _around(
                lambda given: _add_run(given["self"], given["run_uuid"])
            ),
        },
    },
}
