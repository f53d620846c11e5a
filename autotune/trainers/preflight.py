"""Finds, before any trial, what a built-in trainer could only find out by running."""

import os
import shutil
import sys
from typing import Any

from autotune.records.text import literal
from autotune.trainers.knobs import BUILT_INS
from autotune.trainers.task import task_for


def check(arguments: dict[str, Any]) -> str | None:
    """Returns why the trainer cannot run here, or None. Makes each env once."""
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")  # as torch
    if arguments["compiles"] and not shutil.which(compiler):
        return f"compile needs a C++ compiler, and there is no {compiler} on the PATH."
    trainer = BUILT_INS[arguments["trainer"]]
    for spec in arguments["envs"]:
        try:
            task_for(trainer, spec["env"], spec["vectorization"])
        except Exception as error:
            reason = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
            return f"{trainer.name} cannot train on env {literal(spec['env'])}. {reason}"
    return None
