"""Turns a stored request back into a trainer that can be run."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from autotune.agent.files.watch import guarding
from autotune.errors import SpaceError
from autotune.space.load import LoadedSpace, load_space, recall_secrets, verify_settings
from autotune.space.request import Request


def reload_space(
    request: dict[str, Any],
    workdir: Path,
    space_file: str | None,
    import_name: str | None,
    function: Callable[..., object] | None,
) -> LoadedSpace:
    """Takes the settings for verify from the space file as it is now. Raises SpaceError."""
    if not workdir.is_dir():
        raise SpaceError(f"The trainer's folder, {workdir}, does not exist here.")
    stored = Request.model_validate(request)
    recalled = recall_secrets(stored, workdir, space_file)
    keys = dict(request) if recalled == stored else recalled.model_dump()
    if space_file and (workdir / space_file).is_file():
        keys |= verify_settings(workdir / space_file)
    keys["verify"] = {**keys["verify"], "enabled": True}
    name = request["trainer"]
    if name is not None and name != import_name:  # the search was given a function
        keys["trainer"] = function or _imported(name, import_name, workdir)
    return replace(load_space(None, keys, workdir), file=space_file)


def _imported(name: str, import_name: str | None, workdir: Path) -> object:
    if import_name is None:
        raise SpaceError(
            f"The trainer {name} cannot be imported. Call autotune.verify in the script or "
            "notebook that defines it, after autotune.search, which returns at once."
        )
    module, _, function = import_name.partition(":")
    if str(workdir) not in sys.path:
        sys.path.append(str(workdir))  # never removed, since trials copy this process's path
    try:
        with guarding():  # this is the one time that the tuner itself runs the user's code
            return getattr(importlib.import_module(module), function)
    except Exception as error:
        raise SpaceError(
            f"The trainer {import_name} cannot be imported: {type(error).__name__}: {error}. If it "
            "changes files as it is imported, import it yourself and call autotune.verify."
        ) from error
