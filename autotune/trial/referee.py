"""Decides, from the readings and the clock alone, when a measurement is done or has failed."""

from autotune.records import Failure, Status, Timing
from autotune.trial.rates import MIN_CYCLES, Span, steady_span
from autotune.trial.stream import Stream

# Configs of one space differ several-fold in the length of their cycle.
_STALL_PAUSES = 5
# How many times its warm-up and duration the first measurement waits for an update, before the
# trainer is taken for one that reports none. It may only be filling its buffer.
_FIRST_UPDATE_PATIENCE = 5


class Referee:
    def __init__(
        self, timing: Timing, expects_updates: bool | None, longest_pause_sec: float, now: float
    ) -> None:
        self.stream = Stream(timing.warmup_steps)
        self._timing = timing
        self._expects_updates = expects_updates
        self._longest_pause_sec = longest_pause_sec
        self._watching_since = now

    def excuse(self, now: float) -> None:
        """Restart the timeouts, after a time in which the tuner itself was not running."""
        self._watching_since = now

    def verdict(self, now: float) -> Span | Failure | None:
        """The span to report, why there will be none, or None to go on."""
        span = steady_span(self.stream, self._timing)
        if span and (self.stream.updates or self._may_end_without_updates(span)):
            return span
        return self._stall(now)

    def verdict_at_exit(self) -> Span | Failure:
        """For a trainer that ended by itself, without an error."""
        stream, timing = self.stream, self._timing
        span = steady_span(stream, timing)
        if span and (stream.updates or not self._expects_updates):
            return span
        if stream.stepping.first is None or stream.stepping.last is None:
            reason = "returned without counting an env step: call meter.step(n) in its loop"
        elif self._expects_updates and not stream.updates:
            reason = f"returned after {stream.steps:,} env steps without an update"
        else:
            reason = (
                f"returned after {stream.stepping.last - stream.stepping.first:.1f} s, before "
                f"{timing.warmup_sec + timing.duration_sec:g} s and {MIN_CYCLES} whole cycles "
                "could be measured: loop while meter.running"
            )
        return Failure(Status.NO_PROGRESS, reason)

    def _may_end_without_updates(self, span: Span) -> bool:
        if self._expects_updates is None:
            usual_sec = self._timing.warmup_sec + self._timing.duration_sec
            return span.seconds >= _FIRST_UPDATE_PATIENCE * usual_sec
        return not self._expects_updates

    def _stall(self, now: float) -> Failure | None:
        stream, timing = self.stream, self._timing
        stepped, updated = stream.stepping.last, stream.updating.last
        if stepped is None and updated is None:
            if now - self._watching_since <= timing.startup_timeout_sec:
                return None
            reason = f"counted nothing within {timing.startup_timeout_sec:g} s of its start"
            return Failure(Status.TIMED_OUT, f"{reason} (measure.startup_timeout)")

        limit = timing.stall_timeout_sec
        if timing.stall_timeout_grows:
            pause = max(self._longest_pause_sec, stream.longest_pause_sec)
            limit = max(limit, _STALL_PAUSES * pause)

        def idle_sec(*moments: float | None) -> float:
            return now - max(self._watching_since, *(at for at in moments if at is not None))

        def failure(status: Status, what: str) -> Failure:
            return Failure(status, f"{what} for {limit:.3g} s (measure.stall_timeout)")

        if idle_sec(stepped, updated) > limit:
            return failure(Status.TIMED_OUT, "hung: no step and no update")
        # One counter is blamed only if the other kept moving. In a hang they stop moments apart.
        if updated is not None:
            last_step = stream.updating.first if stepped is None else stepped
            if idle_sec(last_step) - idle_sec(updated) > limit:
                return failure(Status.NO_PROGRESS, "made updates but took no env step")
        awaits_update = updated is not None or self._expects_updates
        if awaits_update and stream.warmup_steps_done is not None:
            since = idle_sec(updated, stream.warmup_steps_done)
            if since - idle_sec(stepped) > limit:
                return failure(Status.NO_PROGRESS, "took env steps but made no update")
        return None
