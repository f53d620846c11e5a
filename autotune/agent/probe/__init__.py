"""Counts the work of an unmodified script from inside it. The adapters share these parts.

If they cannot be loaded, this file tells the tuner, and so it uses none of them to do that.
"""

import importlib
import json
import os
import sys

_OLDEST_PYTHON = (3, 8)


def _load() -> None:
    if sys.version_info < _OLDEST_PYTHON:
        raise ImportError(f"it needs Python 3.8 or later, not {sys.version.split()[0]}")
    importlib.import_module(f"{__name__}.state")


def _report(error: Exception) -> None:
    message = {"error": f"the probe cannot be loaded: {error}"[:200], "is_fatal": True}
    fifo = os.path.join(json.loads(os.environ["AUTOTUNE_TRIAL"])["folder"], "readings")
    with open(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK), "w") as pipe:
        pipe.write(json.dumps(message) + "\n")


if "AUTOTUNE_TRIAL" in os.environ:
    try:
        _load()
    except Exception as error:
        _report(error)
        raise
