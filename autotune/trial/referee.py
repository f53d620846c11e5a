"""Decides, from the readings and the clock alone, when a measurement is done or has failed."""

from dataclasses import dataclass, replace

from autotune.records import Failure, Status, Timing
from autotune.trial.rates import MIN_CYCLES, Span, steady_span
from autotune.trial.stream import Reading, Stream

# Configs of one space differ several-fold in the length of their cycle.
_STALL_PAUSES = 5
# How many times its warm-up and duration the first measurement waits for an update, before the
# trainer is taken for one that reports none. It may only be filling its buffer.
_FIRST_UPDATE_PATIENCE = 5


@dataclass(frozen=True)
class Advice:
    """What the user can do, which depends on how the trainer is watched."""

    nothing_seen: str
    ended_early: str


METER_ADVICE = Advice("call meter.step(n) in its loop", "loop while meter.running")
PROBE_ADVICE = Advice(
    "the probe sees gymnasium envs, in Python with PYTHONPATH kept; otherwise set progress to a "
    "format or to {steps: 'a pattern'}",
    "give it more total steps, since the search ends it by the clock",
)
OUTPUT_ADVICE = Advice(
    "its output never showed two values of the counter that progress names; make it print them "
    "(verbose=1 in SB3), or change progress",
    "give it more total steps, or make it print more often",
)


class Referee:
    def __init__(
        self,
        timing: Timing,
        expects_updates: bool | None,
        longest_pause_sec: float,
        now: float,
        advice: Advice = METER_ADVICE,
        least_sec: float = 0.0,
    ) -> None:
        self._least_sec = least_sec
        self._advice = advice
        self._has_meter = False
        self.stream = Stream(timing.warmup_steps)
        self._timing = timing
        self._expects_updates = expects_updates
        self._longest_pause_sec = longest_pause_sec
        self._watching_since = now

    def hear(self, reading: Reading) -> None:
        """Once a script makes a meter, that takes the place of the probe and of its output."""
        if reading.by_meter and not self._has_meter:
            self._has_meter, self._advice = True, METER_ADVICE
            self.stream = Stream(self._timing.warmup_steps)
        if reading.by_meter == self._has_meter:
            self.stream.add(reading)

    def excuse(self, now: float) -> None:
        """Restart the timeouts, after a time in which the tuner itself was not running."""
        self._watching_since = now

    def verdict(self, now: float) -> Span | Failure | None:
        """The span to report, why there will be none, or None to go on."""
        began = self.stream.stepping.first
        too_soon = self._least_sec and began is not None and now - began < self._least_sec
        span = None if too_soon else self.span_of(self._timing.duration_sec)
        return span or self._stall(now)

    def span_of(self, duration_sec: float) -> Span | None:
        """The steady span so far, once it is at least this long."""
        span = steady_span(self.stream, replace(self._timing, duration_sec=duration_sec))
        is_steady = span and (self.stream.updates or self._may_end_without_updates(span))
        return span if is_steady else None

    def verdict_at_exit(self) -> Span | Failure:
        """For a trainer that ended by itself, without an error."""
        stream, timing = self.stream, self._timing
        span = steady_span(stream, timing)
        if span and (stream.updates or not self._expects_updates):
            return span
        if stream.stepping.first is None or stream.stepping.last is None:
            reason = f"returned without counting an env step: {self._advice.nothing_seen}"
        elif self._expects_updates and not stream.updates:
            reason = f"returned after {stream.steps:,} env steps without an update"
        else:
            reason = (
                f"returned after {stream.stepping.last - stream.stepping.first:.1f} s, before "
                f"{timing.warmup_sec + timing.duration_sec:g} s and {MIN_CYCLES} whole cycles "
                f"could be measured: {self._advice.ended_early}"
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
            reason += f" (measure.startup_timeout). If it was training: {self._advice.nothing_seen}"
            return Failure(Status.TIMED_OUT, reason)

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
                return failure(
                    Status.NO_PROGRESS, "made updates but took no env step that was seen"
                )
        awaits_update = updated is not None or self._expects_updates
        if awaits_update and stream.warmup_steps_done is not None:
            since = idle_sec(updated, stream.warmup_steps_done)
            if since - idle_sec(stepped) > limit:
                return failure(Status.NO_PROGRESS, "took env steps but made no update")
        return None
