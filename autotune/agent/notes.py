"""Notes that a run's processes leave for the tuner: the script's settings, calls and training.

Each is a JSON line in the run's scratch folder. Outside a run, as under ``autotune run``, nothing
is noted.
"""

from __future__ import annotations

import contextlib
import json
import numbers
import os
import sys
from types import FrameType
from typing import Any

NOTES_FILE = "notes.jsonl"
# It holds a JSON object with the value of each override. A null leaves the script's own.
OVERRIDES_VARIABLE = "AUTOTUNE_OVERRIDES"
# It is set where the script's settings are wanted. With EXAMINE, what a switch could save is timed,
# and the task is examined.
INSPECT_VARIABLE, EXAMINE = "AUTOTUNE_INSPECT", "examine"

AGENT_FOLDER = os.path.dirname(os.path.abspath(__file__)) + os.sep


def note(kind: str, **facts: Any) -> None:
    with contextlib.suppress(KeyError, OSError):
        folder = json.loads(os.environ["AUTOTUNE_TRIAL"])["folder"]
        line = json.dumps({"kind": kind, "pid": os.getpid(), **facts}) + "\n"
        with open(os.path.join(folder, NOTES_FILE), "ab", buffering=0) as file:
            file.write(line.encode())


def is_inspecting() -> bool:
    return INSPECT_VARIABLE in os.environ


def is_examining() -> bool:
    return os.environ.get(INSPECT_VARIABLE) == EXAMINE


def number(value: Any) -> int | float | None:
    """A plain, finite number, also for numpy's. None for anything else, booleans included."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return None
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if abs(float(value)) < float("inf") else None


def call_site() -> dict[str, Any]:
    """The innermost line of the user's own that is running, or else the line that made the call."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if not frame.f_code.co_filename.startswith((AGENT_FOLDER, "<")):
            frames.append(frame)
        frame = frame.f_back
    if not frames:
        return {}
    caller = next((f for f in frames if _is_users(f.f_code.co_filename)), frames[0])
    place = {"file": os.path.abspath(caller.f_code.co_filename), "line": caller.f_lineno}
    return {**place, "function": caller.f_code.co_name, "is_direct": caller is frames[0]}


def user_files() -> list[str]:
    """The files of the user's modules that have been imported."""
    files = (
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    )
    return [file for file in files if isinstance(file, str) and _is_users(file)]


def _is_users(file: str) -> bool:
    standard_library = os.path.dirname(os.__file__) + os.sep
    return "-packages/" not in file and not file.startswith((standard_library, AGENT_FOLDER))
