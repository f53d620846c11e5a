"""The variables that keep a trial from logging to an experiment tracker's server."""

import os
from collections.abc import Mapping
from pathlib import Path

_OFF = (
    {"WANDB_MODE": "disabled"},
    {"SWANLAB_MODE": "disabled"},
    {"NEPTUNE_MODE": "offline"},
    {"CLEARML_OFFLINE_MODE": "1"},
    {"COMET_MODE": "offline", "COMET_START_ONLINE": "0", "COMET_AUTO_LOG_DISABLE": "1"},
)
_MLFLOW_SERVER = "MLFLOW_TRACKING_URI"


def trackers_off(asked: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Leaves a tracker alone if ``asked``, the space file's ``environ``, sets one of its switches.

    A value that is only inherited was set for real runs, and is overridden.
    """
    trackers = list(_OFF)
    if _MLFLOW_SERVER in os.environ:  # without it, MLflow writes into the working folder
        store = (scratch / "mlruns").as_uri()
        trackers.append({_MLFLOW_SERVER: store, "MLFLOW_ALLOW_FILE_STORE": "true"})
    unasked = (switches for switches in trackers if not switches.keys() & asked.keys())
    return {name: value for switches in unasked for name, value in switches.items()}
