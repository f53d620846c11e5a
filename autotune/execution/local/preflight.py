"""Runs a target's preflight check in a process of its own, since it may run any env's code."""

import contextlib
import json
import os
import time
from dataclasses import replace

from autotune.agent.files.view import FileView
from autotune.agent.protocol import OUTPUT_FIFO, RESULT_FILE
from autotune.errors import SpaceError
from autotune.execution.local.fifo import Fifo
from autotune.execution.local.launcher import launch_spec, worker_argv
from autotune.execution.local.reaper import Reaper
from autotune.records import Preflight, TrainerCode


def run_preflight_check(check: Preflight, code: TrainerCode) -> None:
    """Raises SpaceError. If the check crashes or hangs, the first trial will show why."""
    with (
        contextlib.closing(Reaper()) as reaper,
        contextlib.closing(Fifo(reaper.scratch / OUTPUT_FIFO)) as output,
    ):
        folder = reaper.scratch
        spec = launch_spec(code)
        replace(spec, module=check.module, function="check", config=check.arguments).write(folder)
        environ = {**os.environ, "TMPDIR": str(folder)}
        argv = worker_argv("run_preflight", folder)
        pid = reaper.start(argv, environ, FileView(code.workdir), output.path)
        deadline = time.monotonic() + check.timeout_sec
        while reaper.take_exit_code(pid) is None and time.monotonic() < deadline:
            output.read()
            time.sleep(0.01)
        result = folder / RESULT_FILE
        if result.exists() and (refusal := json.loads(result.read_text())):
            raise SpaceError(refusal)
