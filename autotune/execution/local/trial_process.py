"""One started copy of the trainer, and what comes back from it: readings, output and exit code."""

import contextlib
import json
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from autotune.agent import protocol
from autotune.agent.protocol import OUTPUT_FIFO, READINGS_FIFO, STOP_FILE, AgentFailure, Reading
from autotune.execution.job import Job, TrainerCopy
from autotune.execution.local.failures import explain_exit, explain_stall
from autotune.execution.local.fifo import Fifo
from autotune.execution.local.launcher import Launcher, Started
from autotune.execution.local.log import Log
from autotune.execution.local.script_notes import has_optimiser
from autotune.execution.measuring.learning_stop import LearningStop
from autotune.execution.measuring.output_reader import OutputReader
from autotune.execution.measuring.speed_stop import SpeedStop
from autotune.execution.measuring.stop_condition import StopCondition
from autotune.execution.tasks import LearningTask
from autotune.invocation import as_written
from autotune.records import Failure, Span, Status
from autotune.targets.secrets import Mask, ambient_secrets
from autotune.targets.target import Counting


class TrialProcess:
    """Starts the copy in the scratch ``folder``. ``stack`` closes its pipes and its log."""

    def __init__(
        self,
        job: Job,
        copy: TrainerCopy,
        launcher: Launcher,
        folder: Path,
        log: Path,
        try_fork: bool,
        stack: contextlib.ExitStack,
    ) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._reaper = folder, launcher.reaper
        self._readings = stack.enter_context(contextlib.closing(Fifo(folder / READINGS_FIFO)))
        self.output = stack.enter_context(contextlib.closing(Fifo(folder / OUTPUT_FIFO)))
        # A node of a cluster has its own environment, so its secrets are looked up here.
        mask = Mask(ambient_secrets(launcher.files.workdir) | copy.invocation.secrets)
        self.started = launcher.start(job, copy, folder, try_fork)
        self.log = Log(log, _log_header(copy, self.started), mask)
        stack.callback(self.log.close)
        self._reader = job.output_format and OutputReader(job.output_format, job.steps_per_count)
        kind: Any = LearningStop if isinstance(job.task, LearningTask) else SpeedStop
        self.stop: StopCondition[Any] = kind(
            job.task, job.counting, job.longest_pause_sec, time.monotonic()
        )
        self.stop.has_optimiser = partial(has_optimiser, folder)
        self.exit_code: int | None = None
        self._agent_failure: AgentFailure | None = None

    def read_output(self) -> int:
        """Logs what the trainer has printed, and returns the number of bytes."""
        output, now = self.output.read(), time.monotonic()
        self.log.write(output)
        if output and self._reader and (reading := self._reader.feed(output, now)):
            self.stop.add(reading)
        return len(output)

    def read_all(self) -> None:
        """Reads the exit code first, so that nothing sent before the exit is missed."""
        if self.exit_code is None:
            self.exit_code = self._reaper.take_exit_code(self.started.pid)
        self.read_output()
        for message in map(protocol.decode, self._readings.read_lines()):
            if isinstance(message, Reading):
                self.stop.add(message)
            elif self._agent_failure is None or message.is_fatal > self._agent_failure.is_fatal:
                self._agent_failure = message
                self.stop.stream.agent_error = message.error
                self.log.write(f"\n[autotune: counts may be missing: {message.error}]\n".encode())

    def check(self, now: float) -> Span | Failure | None:
        """The measured span, or why there will be none, or None if the run must go on."""
        result = self.stop.check(now)
        return self._probe_failure(None) if result is None else self._explained(result)

    def check_at_exit(self) -> Span | Failure:
        """For when this trainer, or a copy beside it, has ended."""
        if self.exit_code:
            return explain_exit(self.exit_code, self.log.last_lines())
        result = self.stop.check_at_exit()
        return self._explained(result)

    def ask_to_stop(self) -> None:
        (self._folder / STOP_FILE).touch()

    def _explained(self, result: Span | Failure) -> Span | Failure:
        if failure := self._probe_failure(result):
            return failure
        return (
            explain_stall(result, self.log.last_lines()) if isinstance(result, Failure) else result
        )

    def _probe_failure(self, result: Span | Failure | None) -> Failure | None:
        """Counts that are missing through autotune's own fault say nothing about the trainer."""
        failure, by_probe = self._agent_failure, self.stop.counting is Counting.PROBE
        if failure is None or (failure.is_fatal and not by_probe):  # a meter took the probe's place
            return None
        # If only a part of the probe failed, steps that came and then ceased are a real hang.
        lacks_counts = isinstance(result, Failure) and not (
            result.status is Status.TIMED_OUT and self.stop.stream.steps
        )
        if not failure.is_fatal and not lacks_counts:
            return None
        reason = f"autotune could not count the trainer's work, which may be sound: {failure.error}"
        if by_probe:
            reason += ". Set progress to a format or a pattern, or count with an autotune.Meter"
        return Failure(Status.PROBE_FAILED, reason)


def _log_header(copy: TrainerCopy, started: Started) -> str:
    """Shows only the variables that the tuner set, since inherited ones may be secrets."""
    command = replace(copy.invocation, argv=started.argv).shell_line()
    if started.fork_server:
        command += "  # forked from a fork server"
    config = json.dumps(as_written(copy.values), ensure_ascii=False)
    given = {key: own for key, own in copy.invocation.overrides.items() if own is not None}
    overrides = f", overrides {json.dumps(as_written(given))}" if given else ""
    return f"$ {command}\n# seed {copy.seed}, config {config}{overrides}\n"
