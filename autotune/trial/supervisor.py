"""Watches one process run from its start to the end of its last descendant."""

import contextlib
import json
import os
import selectors
import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from autotune.attach.channel import READINGS_FIFO, STOP_FILE
from autotune.attach.formats import Format
from autotune.hardware import host
from autotune.hardware.nvml import Card
from autotune.records import BUSY_CPU_PCT, RATE, Failure, Job, Measurement, Status
from autotune.trial.failures import explain_exit, explain_stall
from autotune.trial.fifo import Fifo
from autotune.trial.gpu_sensor import GpuSensor, gpu_metrics
from autotune.trial.host_sensor import HostSensor
from autotune.trial.keeper import Keeper
from autotune.trial.launch import Launcher, Started
from autotune.trial.log import Log
from autotune.trial.output_reader import OutputReader
from autotune.trial.rates import Span, first_warm_point, rates_over
from autotune.trial.referee import METER_ADVICE, OUTPUT_ADVICE, PROBE_ADVICE, Referee
from autotune.trial.stream import Reading
from autotune.trial.template_process import OUTPUT_FIFO
from autotune.trial.worker_process import STACK_DUMP_SIGNAL

_POLL_SEC = 0.05
# For a trainer that looks at meter.running to return by itself, before it is signalled.
_RETURN_GRACE_SEC = 1.0
# A poll that took this long means that the tuner was suspended, and the trial blocked on it.
_SUSPENDED_SEC = 5.0


class OutOfTime(Exception):
    """The job's deadline came first. That says nothing about the config, so nothing is stored."""


def supervise(
    job: Job,
    keeper: Keeper,
    launcher: Launcher,
    cards: Iterable[Card],
    folder: Path,
    log_path: Path,
    warm: bool,
) -> Measurement:
    """Measure ``job``, using ``folder`` as scratch. However this ends, no process is left."""
    with Fifo(folder / READINGS_FIFO) as readings, Fifo(folder / OUTPUT_FIFO) as output:
        gpus = GpuSensor(cards, job.gpus)
        try:
            started = launcher.start(job, folder, warm)
            with Log(log_path, _log_header(job, started)) as log:
                measurement = _Watch(job, keeper, started, gpus, readings, output, log).run()
        except OutOfTime:
            keeper.end_trial()
            gpus.await_release()
            raise
        finally:
            keeper.end_trial()
    gpus.await_release()
    return measurement


class _Watch:
    def __init__(
        self,
        job: Job,
        keeper: Keeper,
        started: Started,
        gpus: GpuSensor,
        readings: Fifo,
        output: Fifo,
        log: Log,
    ) -> None:
        self._job, self._keeper, self._started = job, keeper, started
        self._readings, self._output, self._log = readings, output, log
        self._gpus, self._host = gpus, HostSensor(keeper, started.template)
        self._start = time.monotonic()
        self._reader = OutputReader(Format(**job.patterns), job.scale) if job.patterns else None
        advice = PROBE_ADVICE if job.invocation.argv else METER_ADVICE
        self._referee = Referee(
            job.timing,
            job.expects_updates,
            job.longest_pause_sec,
            self._start,
            OUTPUT_ADVICE if self._reader else advice,
        )
        self._exit_code: int | None = None
        self._suspended = False

    def run(self) -> Measurement:
        job, started_at = self._job, datetime.now(UTC).isoformat(timespec="seconds")
        verdict = self._await_verdict()
        measurement = Measurement(job.config, job.stage, job.round, job.seed, Status.OK)
        if isinstance(verdict, Span):
            measurement = self._with_figures(measurement, verdict)
        else:
            measurement = replace(measurement, status=verdict.status, reason=verdict.reason)
        self._end(measurement.status)
        return replace(
            measurement,
            wall_sec=round(time.monotonic() - self._start, 3),
            longest_pause_sec=round(self._referee.stream.longest_pause_sec, 3),
            warm_start=self._started.template is not None,
            started_at=started_at,
            log=job.log,
        )

    def _await_verdict(self) -> Span | Failure:
        referee, was_warm, now = self._referee, False, time.monotonic()
        while True:
            self._poll(_POLL_SEC)
            last_poll, now = now, time.monotonic()
            if now - last_poll > _SUSPENDED_SEC:
                self._suspended = True
                referee.excuse(now)
            if self._exit_code is not None:
                if self._exit_code:
                    return explain_exit(self._exit_code, self._log.last_lines())
                return referee.verdict_at_exit()
            if emergency := self._host.memory_emergency():
                return emergency
            verdict = referee.verdict(now)
            if isinstance(verdict, Failure):
                return explain_stall(verdict, self._log.last_lines())
            if verdict:
                return verdict
            if self._job.deadline is not None and now > self._job.deadline:
                raise OutOfTime
            is_warm = first_warm_point(referee.stream, self._job.timing) is not None
            self._host.sample(boundary=is_warm != was_warm)
            self._gpus.sample(self._host.pids, boundary=is_warm != was_warm)
            was_warm = is_warm

    def _poll(self, seconds: float) -> None:
        """Pass output to the log for this long, then take in the exit status and the readings."""
        until = time.monotonic() + seconds
        with selectors.PollSelector() as selector:
            selector.register(self._output, selectors.EVENT_READ)
            while (left := until - time.monotonic()) > 0 and selector.select(left):
                if self._take_output() < 4096:
                    time.sleep(0.005)  # rather than wake for each line of a chatty trainer
        if self._exit_code is None:
            self._exit_code = self._keeper.take_exit_code(self._started.pid)
        self._take_output()
        for line in self._readings.read_lines():
            with contextlib.suppress(ValueError, TypeError):
                self._referee.hear(Reading(**json.loads(line)))

    def _take_output(self) -> int:
        """The count of bytes."""
        output, now = self._output.read(), time.monotonic()
        self._log.write(output)
        if output and self._reader and (reading := self._reader.feed(output, now)):
            self._referee.hear(reading)
        return len(output)

    def _with_figures(self, measurement: Measurement, span: Span) -> Measurement:
        self._host.finish()
        self._gpus.sample(self._host.pids, boundary=True)
        rates = rates_over(self._referee.stream, span)
        cards = self._gpus.uses(span, rates.steps)
        metrics = {RATE: rates.steps, **gpu_metrics(cards), **self._host.metrics(span)}
        if self._referee.stream.updates:
            metrics["updates_per_step"] = rates.updates / rates.steps
            metrics["samples_per_step"] = (
                rates.samples / rates.steps or None
            )  # 0: they cannot be seen
        foreign_cores = self._host.foreign_cores(span)
        return replace(
            measurement,
            metrics={name: _tidy(value) for name, value in metrics.items() if value is not None},
            cards=cards,
            phase_share={
                name: round(share, 4) for name, share in rates.phase_share.items() if share
            },
            mean_return=rates.mean_return,
            measured_sec=round(span.seconds, 3),
            foreign_cores=None if foreign_cores is None else round(foreign_cores, 2),
            disturbance=self._disturbance(foreign_cores or 0.0),
        )

    def _disturbance(self, foreign_cores: float) -> str:
        cpus = len(host.allowed_cpus())
        causes = [self._gpus.disturbance()]
        if 100 * foreign_cores / cpus >= BUSY_CPU_PCT:
            causes.append(f"other processes took {foreign_cores:.1f} of {cpus} cores")
        if self._suspended:
            causes.append("the search was suspended during the trial")
        return "; ".join(filter(None, causes))

    def _end(self, status: Status) -> None:
        (self._readings.path.parent / STOP_FILE).touch()
        if status is Status.OUT_OF_MEMORY:
            self._keeper.end_trial(grace_sec=0)
        elif status is Status.TIMED_OUT and not self._job.invocation.argv:
            self._log.write(b"\n[autotune: timed out; the trainer was here]\n")
            for process in self._keeper.trial_processes():
                if process.pid == self._started.pid:
                    with contextlib.suppress(OSError):
                        os.kill(process.pid, STACK_DUMP_SIGNAL)
            self._poll(2 * _POLL_SEC)
        elif self._referee.stream.polled:
            until = time.monotonic() + _RETURN_GRACE_SEC
            while self._exit_code is None and time.monotonic() < until:
                self._poll(0.005)
        self._keeper.end_trial()
        self._log.write(self._output.read())


def _log_header(job: Job, started: Started) -> str:
    """Of the environment, only what the tuner set: inherited values may be secrets."""
    command = replace(job.invocation, argv=started.argv).shell_line()
    command += "  # a template, forked for this trial" if started.template else ""
    config = json.dumps({**job.fixed, **job.config}, ensure_ascii=False)
    return f"$ {command}\n# seed {job.seed}, config {config}\n"


def _tidy(value: float) -> float:
    return float(f"{value:.6g}")
