"""Runs a target's preflight check in a process of its own, since it may run any env's code."""

import contextlib
import json
import os
import time
from dataclasses import replace

from autotune.agent.files.rule import GuardLog
from autotune.agent.files.view import VIEW_FILE, VIEW_VARIABLE, FileView
from autotune.agent.protocol import OUTPUT_FIFO, RESULT_FILE
from autotune.errors import SpaceError
from autotune.records.invocation import Invocation
from autotune.records.measurements import Preflight, TrainerCode
from autotune.runner.local.fifo import Fifo
from autotune.runner.local.isolation.guard import Guard
from autotune.runner.local.isolation.new_files import remove_created
from autotune.runner.local.launcher import agent_environ, launch_spec, worker_argv
from autotune.runner.local.reaper import Reaper


def run_preflight_check(check: Preflight, code: TrainerCode) -> None:
    """Raises SpaceError. If the check crashes or hangs, the first trial will show why."""
    with contextlib.ExitStack() as stack:
        reaper = stack.enter_context(contextlib.closing(Reaper()))
        folder, view = reaper.scratch, FileView(code.workdir)
        output = stack.enter_context(contextlib.closing(Fifo(folder / OUTPUT_FIFO)))
        guard = stack.enter_context(contextlib.closing(Guard(str(folder), code.is_library)))
        view = guard.protect(view, str(folder / "guard.log"), [os.path.realpath(folder)])
        stack.callback(remove_created, view.guard_log)
        stack.callback(reaper.end_trial)
        view.write(str(folder / VIEW_FILE))
        spec = launch_spec(code)
        replace(spec, module=check.module, function="check", config=check.arguments).write(folder)
        environ = {**os.environ, "TMPDIR": str(folder), VIEW_VARIABLE: str(folder / VIEW_FILE)}
        environ |= agent_environ(Invocation(), environ)
        pid = reaper.start(worker_argv("run_preflight", folder), environ, view, output.path)
        deadline = time.monotonic() + check.timeout_sec
        while reaper.take_exit_code(pid) is None and time.monotonic() < deadline:
            output.read()
            time.sleep(0.01)
        result = folder / RESULT_FILE
        # An env that was kept from writing may work in a trial, which has a private view.
        is_fair = result.exists() and not GuardLog(view.guard_log).refresh().refused
        if is_fair and (refusal := json.loads(result.read_text())):
            raise SpaceError(refusal)
