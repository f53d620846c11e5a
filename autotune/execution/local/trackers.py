"""The variables that keep a trial from logging to an experiment tracker's server."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from autotune.agent.trackers import MLFLOW_STORE_VARIABLE, PINNED_VARIABLE

_OFF = (
    {"WANDB_MODE": "disabled"},
    {"SWANLAB_MODE": "disabled"},
    {"NEPTUNE_MODE": "offline"},
    {"CLEARML_OFFLINE_MODE": "1"},
    {"COMET_MODE": "offline", "COMET_START_ONLINE": "0", "COMET_AUTO_LOG_DISABLE": "1"},
)
_MLFLOW_SERVER = "MLFLOW_TRACKING_URI"
# The only experiment that a new store has.
_MLFLOW_EXPERIMENT = {"MLFLOW_EXPERIMENT_ID": "0", "MLFLOW_EXPERIMENT_NAME": "Default"}
# These libraries report to their makers even while they log nothing.
_NO_TELEMETRY = {
    "WANDB_ERROR_REPORTING": "false",
    "COMET_ERROR_TRACKING_ENABLE": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


def trackers_off(asked: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Leaves a tracker alone if ``asked``, the space file's ``environ``, sets one of its switches.

    A value that is only inherited was set for real runs, and is overridden. The result also tells
    ``agent.trackers`` which trackers to keep off, whatever the trainer chooses later.
    """
    unasked = (switches for switches in _OFF if not switches.keys() & asked.keys())
    pinned = {name: value for switches in unasked for name, value in switches.items()}
    # These are not pinned, because each fork of a fork server has a scratch folder of its own.
    stores = {}
    if _MLFLOW_SERVER not in asked:  # MLflow has no off switch, so a folder stands in for a server
        pinned["MLFLOW_ALLOW_FILE_STORE"] = "true"
        stores[MLFLOW_STORE_VARIABLE] = (scratch / "mlruns").as_uri()
        if _MLFLOW_SERVER in os.environ:  # without it, MLflow writes into the working folder
            stores[_MLFLOW_SERVER] = stores[MLFLOW_STORE_VARIABLE]
            stores |= {k: value for k, value in _MLFLOW_EXPERIMENT.items() if k in os.environ}
    quiet = {name: value for name, value in _NO_TELEMETRY.items() if name not in asked}
    return {**pinned, **stores, **quiet, PINNED_VARIABLE: json.dumps(pinned)}
