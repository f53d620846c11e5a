"""Watches one process run, or several copies, from the start to the end of the last descendant."""

import contextlib
import os
import selectors
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from autotune.hardware import host
from autotune.hardware.nvml import Card
from autotune.records import BUSY_CPU_PCT, Failure, Job, Measurement, Status
from autotune.trial.feed import Feed
from autotune.trial.figures import speed_metrics, with_speed_figures
from autotune.trial.gpu_sensor import GpuSensor
from autotune.trial.host_sensor import HostSensor
from autotune.trial.keeper import Keeper
from autotune.trial.launch import Launcher
from autotune.trial.learning_referee import LearningReferee
from autotune.trial.nodes import OutOfTime
from autotune.trial.rates import Span, first_warm_point
from autotune.trial.worker_process import STACK_DUMP_SIGNAL

_POLL_SEC = 0.05
# Each waking costs the trial some speed, so a measurement this long is polled half as often.
_LONG_SEC = 1.0
# A measurement that is due to end is polled this often, but not for longer than a usual poll.
_LAST_POLL_SEC = 0.004
# The shares of its duration at which a trial is held against its cutoffs, if that is this long.
EARLY_LOOKS, _LEAST_LOOK_SEC = (0.25, 0.5), 0.4
# For a trainer that looks at meter.running to return by itself, before it is signalled.
_RETURN_GRACE_SEC = 1.0
# A poll that took this long means that the tuner was suspended, and the trial blocked on it.
_SUSPENDED_SEC = 5.0


def supervise(
    job: Job,
    keeper: Keeper,
    launcher: Launcher,
    cards: Iterable[Card],
    folder: Path,
    run_folder: Path,
    warm: bool,
) -> Measurement:
    """Measure ``job``, using ``folder`` as scratch. However this ends, no process is left."""
    gpus = GpuSensor(cards, job.gpus)
    with contextlib.ExitStack() as stack:
        try:
            feeds = [
                Feed(copy, launcher, folder / str(index or ""), run_folder, warm, stack)
                for index, copy in enumerate((job, *job.companions))
            ]
            measurement = _Watch(job, keeper, feeds, gpus).run()
        except BaseException as error:
            keeper.end_trial()
            if isinstance(error, OutOfTime):
                gpus.await_release()
            raise
    gpus.await_release()
    return measurement


class _Watch:
    def __init__(self, job: Job, keeper: Keeper, feeds: list[Feed], gpus: GpuSensor) -> None:
        self._job, self._keeper, self._feeds = job, keeper, feeds
        self._gpus = gpus
        self._host = HostSensor(keeper, feeds[0].started.template, job.spare_ram_share)
        self._start = time.monotonic()
        self._suspended = self._all_are_warm = self._has_read = False
        looks = (share * job.timing.duration_sec for share in EARLY_LOOKS if job.cutoffs)
        self._looks_sec = [seconds for seconds in looks if seconds >= _LEAST_LOOK_SEC]
        self._why_stopped = ""

    def run(self) -> Measurement:
        job, started_at = self._job, datetime.now(UTC).isoformat(timespec="seconds")
        referee = self._feeds[0].referee
        verdict = self._await_verdict()
        if isinstance(verdict, Failure):
            measurement = job.blank(verdict.status, verdict.reason)
        else:
            status = Status.STOPPED_EARLY if self._why_stopped else Status.OK
            measurement = self._with_figures(job.blank(status, self._why_stopped), verdict)
        if isinstance(referee, LearningReferee):
            measurement = replace(measurement, learning=referee.learning())
        self._end(measurement.status)
        return replace(
            measurement,
            wall_sec=round(time.monotonic() - self._start, 3),
            longest_pause_sec=round(referee.stream.longest_pause_sec, 3),
            warm_start=self._feeds[0].started.template is not None,
            started_at=started_at,
        )

    def _await_verdict(self) -> list[Span] | Failure:
        """A span for each copy, or the first failure."""
        feeds, was_warm, now = self._feeds, False, time.monotonic()
        while True:
            self._poll(self._poll_sec())
            last_poll, now = now, time.monotonic()
            if now - last_poll > _SUSPENDED_SEC:
                self._suspended = True
                for feed in feeds:
                    feed.referee.excuse(now)
            is_warm = self._is_warm(now)
            if any(feed.exit_code is not None for feed in feeds):
                crashed = [feed for feed in feeds if feed.exit_code]
                verdicts = [feed.last_verdict() for feed in crashed or feeds]
                return _first_failure(verdicts) or _spans(verdicts)
            if emergency := self._host.memory_emergency():
                return emergency
            so_far = [feed.verdict(now) for feed in feeds]
            if failure := _first_failure(so_far):
                return failure
            if all(so_far):
                return _spans(so_far)
            if span := self._early_end():
                return [span]
            if self._job.deadline is not None and now > self._job.deadline:
                raise OutOfTime
            self._read_while_warming_up(now)
            self._host.sample(boundary=is_warm != was_warm)
            self._gpus.sample(self._host.pids, boundary=is_warm != was_warm)
            was_warm = is_warm

    def _read_while_warming_up(self, now: float) -> None:
        """The dear readings cost nothing here, and often need not be taken again at the end."""
        began = self._feeds[0].referee.stream.updating.first
        if not self._has_read and began and now > began + self._job.timing.warmup_sec / 2:
            self._has_read = True
            self._host.read_all()

    def _poll_sec(self) -> float:
        timing, stream = self._job.timing, self._feeds[0].referee.stream
        is_calm = timing.duration_sec >= _LONG_SEC and self._host.safe_sec() > 0
        usual_sec = 2 * _POLL_SEC if is_calm else _POLL_SEC
        if (first := first_warm_point(stream, timing)) is None:
            return usual_sec
        due = stream.like_points[first] + min([*self._looks_sec, timing.duration_sec])
        left_sec = due - time.monotonic()
        return usual_sec if abs(left_sec) > usual_sec else max(left_sec, _LAST_POLL_SEC)

    def _early_end(self) -> Span | None:
        """The span so far, if its figures meet one of the job's cutoffs."""
        referee = self._feeds[0].referee
        span = referee.span_of(self._looks_sec[0]) if self._looks_sec else None
        if span is None:
            return None
        self._looks_sec = [seconds for seconds in self._looks_sec if seconds > span.seconds]
        self._host.sample(boundary=True)
        metrics = speed_metrics(referee.stream, span, self._host, self._gpus)
        met = (cutoff.reason for cutoff in self._job.cutoffs if cutoff.applies(metrics))
        self._why_stopped = next(met, "")
        return span if self._why_stopped else None

    def _is_warm(self, now: float) -> bool:
        """Until all copies are past their warm-up, none of them is measured."""
        streams = [feed.referee.stream for feed in self._feeds]
        if len(streams) == 1:
            return first_warm_point(streams[0], self._job.timing) is not None
        if not self._all_are_warm:
            awaits_updates, warmup_sec = self._job.expects_updates, self._job.timing.warmup_sec
            starts = [(s.updating if awaits_updates else s.stepping).first for s in streams]
            self._all_are_warm = all(at is not None and now > at + warmup_sec for at in starts)
            for stream in streams:
                stream.not_before = now
        return self._all_are_warm

    def _poll(self, seconds: float) -> None:
        """Pass output to the logs for this long, then take in the exit statuses and readings."""
        until = time.monotonic() + seconds
        with selectors.PollSelector() as selector:
            for feed in self._feeds:
                selector.register(feed.output, selectors.EVENT_READ)
            while (left := until - time.monotonic()) > 0 and selector.select(left):
                if sum(feed.take_output() for feed in self._feeds) < 4096:
                    time.sleep(0.005)  # rather than wake for each line of a chatty trainer
        for feed in self._feeds:
            feed.take_all(self._keeper)

    def _with_figures(self, measurement: Measurement, spans: list[Span]) -> Measurement:
        self._host.read_all()
        self._gpus.sample(self._host.pids, boundary=True)
        if self._job.goal is None:
            streams = [feed.referee.stream for feed in self._feeds]
            measurement = with_speed_figures(measurement, streams, spans, self._host, self._gpus)
        foreign_cores = self._host.foreign_cores(spans[0])
        return replace(
            measurement,
            measured_sec=round(spans[0].seconds, 3),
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
        feeds = self._feeds
        for feed in feeds:
            feed.ask_to_stop()
        if status is Status.OUT_OF_MEMORY:
            self._keeper.end_trial(grace_sec=0)
        elif status is Status.TIMED_OUT and not self._job.invocation.argv:
            self._dump_stacks()
        elif feeds[0].referee.stream.polled:
            until = time.monotonic() + _RETURN_GRACE_SEC
            while any(feed.exit_code is None for feed in feeds) and time.monotonic() < until:
                self._poll(0.005)
        self._keeper.end_trial()
        for feed in feeds:
            feed.log.write(feed.output.read())

    def _dump_stacks(self) -> None:
        alive = {process.pid for process in self._keeper.trial_processes()}
        for feed in self._feeds:
            feed.log.write(b"\n[autotune: timed out; the trainer was here]\n")
            if feed.started.pid in alive:
                with contextlib.suppress(OSError):
                    os.kill(feed.started.pid, STACK_DUMP_SIGNAL)
        self._poll(2 * _POLL_SEC)


def _first_failure(verdicts: Sequence[Span | Failure | None]) -> Failure | None:
    return next((verdict for verdict in verdicts if isinstance(verdict, Failure)), None)


def _spans(verdicts: Sequence[Span | Failure | None]) -> list[Span]:
    return [verdict for verdict in verdicts if isinstance(verdict, Span)]
