"""The process that makes a built-in trainer's envs once, and says which it cannot take."""

import importlib
import json
from pathlib import Path

from autotune.attach.template import ORDER_FILE
from autotune.trainers.knobs import BUILT_INS

REFUSAL_FILE = "refusal.json"


def main(folder: Path) -> None:
    order = json.loads((folder / ORDER_FILE).read_text())
    task_for = importlib.import_module("autotune.trainers.task").task_for  # by path, as a trainer
    for env, vectorization in order["envs"]:
        try:
            task_for(BUILT_INS[order["name"]], env, vectorization)
        except Exception as error:
            reason = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
            (folder / REFUSAL_FILE).write_text(json.dumps([env, reason]))
            return
