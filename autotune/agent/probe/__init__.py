"""Counts the work of an unmodified script from inside it. The adapters share these parts.

This file must also run in an interpreter that is too old for them, so that it can tell the tuner.
"""

import json
import os
import sys

_OLDEST_PYTHON = (3, 9)

if sys.version_info < _OLDEST_PYTHON:
    _error = f"the probe needs Python 3.9 or later, not {sys.version.split()[0]}"
    _fifo = os.path.join(json.loads(os.environ["AUTOTUNE_TRIAL"])["folder"], "readings")
    with open(os.open(_fifo, os.O_WRONLY | os.O_NONBLOCK), "w") as _pipe:
        _pipe.write(json.dumps({"error": _error, "is_fatal": True}) + "\n")
    raise ImportError(_error)
