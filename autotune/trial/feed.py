"""What one started trainer sends: its readings, its output and its exit status."""

import contextlib
import json
import time
from dataclasses import replace
from pathlib import Path

from autotune.attach.channel import READINGS_FIFO, STOP_FILE
from autotune.attach.formats import Format
from autotune.attach.template import OUTPUT_FIFO
from autotune.records import Failure, Job
from autotune.trial.failures import explain_exit, explain_stall
from autotune.trial.fifo import Fifo
from autotune.trial.keeper import Keeper
from autotune.trial.launch import Launcher, Started
from autotune.trial.learning_referee import LearningReferee
from autotune.trial.log import Log
from autotune.trial.output_reader import OutputReader
from autotune.trial.rates import Span
from autotune.trial.referee import METER_ADVICE, OUTPUT_ADVICE, PROBE_ADVICE, Referee
from autotune.trial.stream import Reading


class Feed:
    """Starts the job in the scratch ``folder``. ``stack`` closes its pipes and its log."""

    def __init__(
        self,
        job: Job,
        launcher: Launcher,
        folder: Path,
        run_folder: Path,
        warm: bool,
        stack: contextlib.ExitStack,
    ) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._readings = stack.enter_context(Fifo(folder / READINGS_FIFO))
        self.output = stack.enter_context(Fifo(folder / OUTPUT_FIFO))
        self.started = launcher.start(job, folder, warm)
        self.log = stack.enter_context(Log(run_folder / job.log, _log_header(job, self.started)))
        self._reader = OutputReader(Format(**job.patterns), job.scale) if job.patterns else None
        self.referee = _referee(job)
        self.exit_code: int | None = None

    def take_output(self) -> int:
        """Pass on what the trainer has printed. The count of bytes."""
        output, now = self.output.read(), time.monotonic()
        self.log.write(output)
        if output and self._reader and (reading := self._reader.feed(output, now)):
            self.referee.hear(reading)
        return len(output)

    def take_all(self, keeper: Keeper) -> None:
        """The exit status first, so that nothing sent before it is missed."""
        if self.exit_code is None:
            self.exit_code = keeper.take_exit_code(self.started.pid)
        self.take_output()
        for line in self._readings.read_lines():
            with contextlib.suppress(ValueError, TypeError):
                self.referee.hear(Reading(**json.loads(line)))

    def verdict(self, now: float) -> Span | Failure | None:
        verdict = self.referee.verdict(now)
        if isinstance(verdict, Failure):
            return explain_stall(verdict, self.log.last_lines())
        return verdict

    def last_verdict(self) -> Span | Failure:
        """Once this trainer, or a copy beside it, has ended."""
        if self.exit_code:
            return explain_exit(self.exit_code, self.log.last_lines())
        return self.referee.verdict_at_exit()

    def ask_to_stop(self) -> None:
        (self._folder / STOP_FILE).touch()


def _referee(job: Job) -> Referee:
    advice = (
        OUTPUT_ADVICE if job.patterns else PROBE_ADVICE if job.invocation.argv else METER_ADVICE
    )
    now, pause_sec = time.monotonic(), job.longest_pause_sec
    if job.goal:
        return LearningReferee(job.goal, job.timing, pause_sec, now, advice)
    return Referee(job.timing, job.expects_updates, pause_sec, now, advice, job.least_sec)


def _log_header(job: Job, started: Started) -> str:
    """Of the environment, only what the tuner set: inherited values may be secrets."""
    command = replace(job.invocation, argv=started.argv).shell_line()
    command += "  # a template, forked for this trial" if started.template else ""
    config = json.dumps({**job.fixed, **job.config}, ensure_ascii=False)
    return f"$ {command}\n# seed {job.seed}, config {config}\n"
