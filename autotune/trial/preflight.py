"""Refuses, before any trial, what a built-in trainer could only find out by running."""

import contextlib
import json
import os
import shutil
import sys
import time
from itertools import product
from typing import Any

from autotune.attach.template import ORDER_FILE
from autotune.errors import SpaceError
from autotune.records import Trainer
from autotune.space.space import Space
from autotune.text import literal
from autotune.trial.fifo import Fifo
from autotune.trial.keeper import Keeper
from autotune.trial.launch import python_argv, trainer_order
from autotune.trial.preflight_process import REFUSAL_FILE


def preflight(space: Space, trainer: Trainer, imports_modules: bool = True) -> list[str]:
    """Raises SpaceError. Unless it ``imports_modules``, gives the ids that would need that."""
    if not space.built_in:
        return []
    compiles = True in _values(space, "compile") and _may_run(space, {"compile": True})
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")  # as torch
    if compiles and not shutil.which(compiler):
        raise SpaceError(f"compile needs a C++ compiler, and there is no {compiler} on the PATH.")
    envs = _values(space, "env")
    skipped = [env for env in envs if ":" in env.removeprefix("ale_py:") and not imports_modules]
    pairs = [
        (env, vectorization)
        for env, vectorization in product(envs, _values(space, "vectorization"))
        if env not in skipped and _may_run(space, {"env": env, "vectorization": vectorization})
    ]
    if pairs and (refusal := _refusal(trainer, pairs, space.timing.startup_timeout_sec)):
        env, reason = refusal
        raise SpaceError(f"{space.built_in.name} cannot train on env {literal(env)}. {reason}")
    return skipped


def _values(space: Space, name: str) -> list[Any]:
    """Of a derived setting, only the baseline's."""
    return list(dict.fromkeys([space.settings(space.baseline)[name], *space.knobs.get(name, ())]))


def _may_run(space: Space, settings: dict[str, Any]) -> bool:
    """False where the file's rules exclude these values, whatever the other knobs are."""
    point = {name: value for name, value in settings.items() if name in space.knobs}
    return point.items() <= space.baseline.items() or not space.rules_out(point)


def _refusal(trainer: Trainer, pairs: list[tuple[str, str]], limit_sec: float) -> list[str] | None:
    """In a process of its own, since an env may do anything. One that dies is left to a trial."""
    with contextlib.closing(Keeper()) as keeper, Fifo(keeper.scratch / "output") as output:
        folder = keeper.scratch
        (folder / ORDER_FILE).write_text(json.dumps({**trainer_order(trainer), "envs": pairs}))
        argv = python_argv("preflight_process", folder)
        environ = {**os.environ, "TMPDIR": str(folder)}
        pid = keeper.start(argv, environ, trainer.workdir, output.path)
        deadline = time.monotonic() + limit_sec
        while keeper.take_exit_code(pid) is None and time.monotonic() < deadline:
            output.read()
            time.sleep(0.01)
        file = folder / REFUSAL_FILE
        return json.loads(file.read_text()) if file.exists() else None
