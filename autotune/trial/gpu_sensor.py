"""Utilisation, memory and energy of the cards that a trial was given."""

import time
from collections.abc import Callable, Iterable
from itertools import pairwise
from statistics import fmean

from autotune.hardware.nvml import Card
from autotune.records import BUSY_GPU_PCT, CONTEXT_BYTES, GIB, CardUse
from autotune.trial.rates import Span
from autotune.trial.sampling import Paced, RunningTotal

# The driver frees a dead process's memory within seconds. What stays longer is someone else's.
_RELEASE_TIMEOUT_SEC = 15.0
# NVML averages over up to a second, so for that long it still shows the last trial's work.
_UTIL_LAG_SEC = 1.2


class _CardWatch:
    def __init__(self, card: Card) -> None:
        self.card = card
        self.util_before_pct = card.util_pct()
        self._pids_before = card.pids()
        self.pids: set[int] = set()
        self.trial_pids: set[int] = set()
        self._bytes_before = self._peak_bytes = card.used_bytes()
        self.utils: list[tuple[float, float]] = []
        self._energy = RunningTotal()

    def sample(self) -> None:
        now, util, used = time.monotonic(), self.card.util_pct(), self.card.used_bytes()
        if util is not None:
            self.utils.append((now, util))
        if used is not None and self._peak_bytes is not None:
            self._peak_bytes = max(self._peak_bytes, used)

    def sample_slowly(self) -> None:
        self._energy.add(time.monotonic(), self.card.energy_joules())
        self.pids |= self.card.pids()

    def lists_the_trial(self) -> bool:
        """Never so in a container whose NVML gives the host's pids."""
        return bool(self.pids & self.trial_pids)

    def newcomers(self) -> set[int]:
        """Others' processes that came during the trial, where they can be told from its own."""
        return self.pids - self.trial_pids - self._pids_before if self.lists_the_trial() else set()

    def seems_used(self) -> bool:
        grown = self._grown_bytes(self._peak_bytes)
        if grown is None:
            return max((util for _, util in self.utils), default=0) > (self.util_before_pct or 0)
        return grown >= CONTEXT_BYTES

    def is_released(self) -> bool:
        if self.newcomers():  # the card's total now says nothing about the trial
            return not self.card.pids() & self.trial_pids
        return (self._grown_bytes(self.card.used_bytes()) or 0) < CONTEXT_BYTES

    def is_idle_again(self) -> bool:
        return (self.card.util_pct() or 0) < BUSY_GPU_PCT

    def use(self, span: Span, steps_per_sec: float) -> CardUse:
        utils = [(at, util) for at, util in self.utils if span.start <= at <= span.end]
        watts, grown = self._energy.rate(span), self._grown_bytes(self._peak_bytes)
        return CardUse(
            uuid=self.card.uuid,
            util_pct=_time_mean(utils, span.start),
            util_peak_pct=max((util for _, util in utils), default=None),
            memory_gib=None if grown is None else grown / GIB,
            joules_per_kstep=None if watts is None else 1000 * watts / steps_per_sec,
        )

    def _grown_bytes(self, used: int | None) -> int | None:
        return None if used is None or self._bytes_before is None else used - self._bytes_before


class GpuSensor:
    """Made just before the trial starts, so that it knows what others had on the cards."""

    def __init__(self, cards: Iterable[Card], given: tuple[str, ...] | None) -> None:
        self._named = given is not None
        self._watches = [_CardWatch(card) for card in cards if given is None or card.uuid in given]
        self._paced = [
            Paced(lambda: self._each(_CardWatch.sample)),
            Paced(lambda: self._each(_CardWatch.sample_slowly)),
        ]

    def sample(self, trial_pids: set[int], boundary: bool) -> None:
        for watch in self._watches:
            watch.trial_pids = trial_pids
        for read in self._paced:
            read(force=boundary)

    def uses(self, span: Span, steps_per_sec: float) -> tuple[CardUse, ...]:
        return tuple(watch.use(span, steps_per_sec) for watch in self._counted())

    def trace(self) -> list[tuple[float, float]]:
        """Each reading's time, and the mean utilisation of the cards."""
        rounds = zip(*(watch.utils for watch in self._counted()), strict=False)
        return [(cards[0][0], fmean(util for _, util in cards)) for cards in rounds]

    def disturbance(self) -> str:
        for watch in self._counted():
            if (watch.util_before_pct or 0) >= BUSY_GPU_PCT:
                return f"a GPU was {watch.util_before_pct:.0f}% busy before the trial"
            if watch.newcomers():
                return "another process started on a GPU during the trial"
        return ""

    def await_release(self) -> None:
        """Wait until the finished trial's memory is free and its work has left the readings."""
        start, watches = time.monotonic(), self._counted()
        for is_done, timeout_sec in (
            (_CardWatch.is_released, _RELEASE_TIMEOUT_SEC),
            (_CardWatch.is_idle_again, _UTIL_LAG_SEC),
        ):
            while not all(map(is_done, watches)) and time.monotonic() - start < timeout_sec:
                time.sleep(0.02)

    def _counted(self) -> list[_CardWatch]:
        if self._named:
            return self._watches
        # Where the trial's pids show, memory that grew on another card is someone else's.
        by_pid = [watch for watch in self._watches if watch.lists_the_trial()]
        return by_pid or [watch for watch in self._watches if watch.seems_used()]

    def _each(self, read: Callable[[_CardWatch], None]) -> None:
        for watch in self._watches:
            read(watch)


def gpu_metrics(uses: tuple[CardUse, ...]) -> dict[str, float | None]:
    """Utilisation is the mean over the cards, and memory and energy are their sums."""

    def over_cards(combine: Callable[[list[float]], float], field: str) -> float | None:
        values = [getattr(use, field) for use in uses]
        return combine(values) if values and None not in values else None

    return {
        "gpu_util_pct": over_cards(fmean, "util_pct"),
        "gpu_util_peak_pct": over_cards(max, "util_peak_pct"),
        "gpu_memory_gib": over_cards(sum, "memory_gib"),
        "gpu_joules_per_kstep": over_cards(sum, "joules_per_kstep"),
    }


def _time_mean(samples: list[tuple[float, float]], start: float) -> float | None:
    """Each reading stands for the time since the one before it, as NVML looks backwards."""
    weights = [later - earlier for earlier, later in pairwise([start, *(at for at, _ in samples)])]
    return fmean([util for _, util in samples], weights) if sum(weights) > 0 else None
