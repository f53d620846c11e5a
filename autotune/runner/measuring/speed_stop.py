"""Ends a speed run once its steady state has been measured, or once it meets a cutoff."""

import math
from collections.abc import Callable
from dataclasses import replace

from autotune.launch.target import Counting
from autotune.records.measurements import Failure, Span, Status
from autotune.runner.measuring.rates import finished_span, first_warm_boundary, steady_span
from autotune.runner.measuring.stop_condition import StopCondition
from autotune.runner.measuring.stream import Stream
from autotune.runner.tasks import ProfileTask, SpeedTask

# The first measurement waits this many times its warm-up and duration for an update, since the
# trainer may only be filling its buffer. After that it is assumed to report none.
_FIRST_UPDATE_PATIENCE = 5
# The shares of its duration at which a trial is checked against its cutoffs.
EARLY_CHECKS = (0.25, 0.5)
_MIN_EARLY_CHECK_SEC = 0.4

_IF_ENDED_EARLY = {
    Counting.METER: "loop while meter.running",
    Counting.PROBE: "give it more total steps, since the search ends it by the clock",
    Counting.OUTPUT: "give it more total steps, or make it print more often",
}


class SpeedStop(StopCondition[SpeedTask]):
    def __init__(
        self, task: SpeedTask, counting: Counting, longest_pause_sec: float, now: float
    ) -> None:
        super().__init__(task, counting, longest_pause_sec, now)
        checks = [share * task.timing.duration_sec for share in EARLY_CHECKS if task.cutoffs]
        self._early_sec = [seconds for seconds in checks if seconds >= _MIN_EARLY_CHECK_SEC]

    def check(self, now: float) -> Span | Failure | None:
        task, began = self._task, self.stream.stepping.first
        watch_sec = task.watch_sec if isinstance(task, ProfileTask) else 0.0
        if self.stream.last_evaluated(now) == now:  # a meter gives its time only at its end
            watch_sec *= 2
        too_soon = began and (now - began < watch_sec or self._awaits_learning(now - began, now))
        span = None if too_soon else self._span_of(task.timing.duration_sec)
        return span or self._stall(now, task.expects_updates)

    def _awaits_learning(self, watched_sec: float, now: float) -> bool:
        """A diagnosis waits for the first update, and then sees half of its time of learning."""
        task, first = self._task, self.stream.updating.first
        if not isinstance(task, ProfileTask) or not task.update_wait_sec:
            return False
        if first is not None:
            return now - first < task.watch_sec / 2
        return watched_sec < task.update_wait_sec and self.has_optimiser()

    def check_at_exit(self) -> Span | Failure:
        stream, timing = self.stream, self._task.timing
        lacks_updates = self._task.expects_updates and not stream.updates
        if not lacks_updates and (
            span := steady_span(stream, timing) or finished_span(stream, timing)
        ):
            return span
        if stream.stepping.first is None or stream.stepping.last is None:
            return self._no_steps()
        if lacks_updates:
            reason = f"returned after {stream.steps:,} env steps without an update"
        else:
            reason = (
                f"returned after {stream.stepping.last - stream.stepping.first:.2f} s of env "
                f"steps, too few to measure: {_IF_ENDED_EARLY[self.counting]}"
            )
        return Failure(Status.NO_PROGRESS, reason)

    def check_cutoffs(self, metrics_of: Callable[[Stream, Span], dict[str, float]]) -> Span | None:
        span = self._span_of(self._early_sec[0]) if self._early_sec else None
        if span is None:
            return None
        self._early_sec = [seconds for seconds in self._early_sec if seconds > span.seconds]
        metrics = metrics_of(self.stream, span)
        self.cutoff_reason = next((c.reason for c in self._task.cutoffs if c.applies(metrics)), "")
        return span if self.cutoff_reason else None

    def next_check_due(self) -> float:
        timing = self._task.timing
        if (first := first_warm_boundary(self.stream, timing)) is None:
            return math.inf
        start = self.stream.cycle_starts.training_times[first] + self.stream.paused_sec
        return start + min([*self._early_sec, timing.duration_sec])

    def _span_of(self, duration_sec: float) -> Span | None:
        """The steady span so far, once it is at least this long."""
        timing, expects_updates = self._task.timing, self._task.expects_updates
        span = steady_span(self.stream, replace(timing, duration_sec=duration_sec))
        if span is None or self.stream.updates or expects_updates is False:
            return span
        patience_sec = _FIRST_UPDATE_PATIENCE * (timing.warmup_sec + timing.duration_sec)
        return span if expects_updates is None and span.seconds >= patience_sec else None
