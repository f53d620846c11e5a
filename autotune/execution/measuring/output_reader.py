"""Turns the counters that a trainer prints, and the times at which they arrive, into readings."""

import codecs
import math
import re
from dataclasses import dataclass, replace
from decimal import Decimal

from autotune.agent.counters import BOUNDARY_INTERVAL_SEC
from autotune.agent.protocol import Reading
from autotune.targets.output_formats import OutputFormat
from autotune.text import without_escapes

_MAX_LINE_CHARS = 20_000
_GROUPED = re.compile(r"(?<![\d.,])\d{1,3}([,_'\u202f\u00a0])\d{3}(\1\d{3})*(?!\d|,\d)")
_SUFFIXED = re.compile(
    r"(?<![\w.])(\d+(?:\.\d+)?)([kKMG])(?![a-z]|B)|(?<![\w.])(\d+(?:\.\d+)?)([kMG])(?=it|step|frame)"
)
_NEVER_MATCHES = "(?!)()"
_SUFFIXES = {"k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9}


@dataclass(frozen=True)
class _PrintedCount:
    value: float
    size: float  # the total of its progress bar


class _Counter:
    """A running total, from a printed counter that may begin above zero and may restart."""

    def __init__(self, pattern: str, never_restarts: bool) -> None:
        self._pattern, self._never_restarts = re.compile(pattern), never_restarts
        self._last: _PrintedCount | None = None
        self._peeked: list[_PrintedCount] = []  # the counts on the unfinished line
        self._peeked_at = 0.0
        self.total = 0.0
        self.moved_at: float | None = None

    def peek(self, unfinished_line: str, now: float) -> None:
        """Notes when a count appeared, since a progress bar's line ends only as the next begins."""
        if (seen := self._counts(unfinished_line)) != self._peeked:
            self._peeked, self._peeked_at = seen, now

    def read(self, line: str, now: float) -> None:
        peeked, self._peeked = self._peeked, []
        for seen in self._counts(line):
            last = self._last
            if last and seen.size == last.size:
                if seen.value < last.value and self._never_restarts:
                    continue
                if gain := seen.value - (last.value if seen.value >= last.value else 0):
                    self.total += gain
                    self.moved_at = self._peeked_at if seen in peeked else now
            if last is None or seen.size >= last.size:
                self._last = seen

    def _counts(self, line: str) -> list[_PrintedCount]:
        found = []
        for match in _matches(self._pattern, line):
            if (value := _number(match[1])) is not None and value >= 0:
                size = _number(match.groupdict().get("total"))
                found.append(_PrintedCount(value, math.inf if size is None else size))
        return found


class OutputReader:
    def __init__(self, patterns: OutputFormat, scale: float) -> None:
        self._format, self._scale = patterns, scale
        self._steps = _Counter(patterns.steps, patterns.never_restarts)
        self._updates = _Counter(patterns.updates or _NEVER_MATCHES, patterns.never_restarts)
        self._returns = re.compile(patterns.returns or _NEVER_MATCHES)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished, self._skipping = "", False
        self._episodes, self._return_sum = 0, 0.0
        self._last = Reading("output", -math.inf, by_meter=False)

    def feed(self, output: bytes, now: float) -> Reading | None:
        """Returns a reading if the step counter has moved. Each counts as a cycle boundary."""
        text = self._unfinished + self._decoder.decode(output)
        *lines, self._unfinished = re.split("[\r\n]", text)
        if len(self._unfinished) > _MAX_LINE_CHARS:
            finished, _, self._unfinished = self._unfinished.rpartition("  ")
            lines.append(finished)
            self._unfinished = self._unfinished[-_MAX_LINE_CHARS // 2 :]
        for line in filter(None, lines):
            self._read(without_escapes(line[:_MAX_LINE_CHARS]), now)
        if self._unfinished:
            self._steps.peek(without_escapes(self._unfinished), now)

        moved_at, steps = self._steps.moved_at, round(self._steps.total * self._scale)
        if moved_at is None or steps == self._last.steps:
            return None
        if moved_at - self._last.time < BOUNDARY_INTERVAL_SEC:
            return None
        self._last = replace(
            self._last,
            time=moved_at,
            steps=steps,
            updates=round(self._updates.total),
            episodes=self._episodes,
            return_sum=self._return_sum,
            mark=True,
        )
        return self._last

    def _read(self, line: str, now: float) -> None:
        start, end = self._format.skip_from, self._format.skip_until
        if self._skipping or (start and re.search(start, line)):
            self._skipping = bool(end and not re.search(end, line))
            return
        self._steps.read(line, now)
        self._updates.read(line, now)
        for match in _matches(self._returns, line):
            if (value := _number(match[1])) is not None:
                self._episodes += 1
                self._return_sum += value


def _matches(pattern: re.Pattern[str], line: str) -> list[re.Match[str]]:
    """Tries the line with 1,234 written as 1234 first, since ``(\\d+)`` would match only the 1."""
    spelled = _with_plain_numbers(line)
    found = list(pattern.finditer(spelled))
    return found or (list(pattern.finditer(line)) if spelled != line else [])


def _with_plain_numbers(text: str) -> str:
    def expanded(match: re.Match[str]) -> str:
        digits, suffix = filter(None, match.groups())
        return str(int(Decimal(digits) * _SUFFIXES[suffix]))

    return _SUFFIXED.sub(expanded, _GROUPED.sub(lambda m: m[0].replace(m[1], ""), text))


def _number(text: str | None) -> float | None:
    try:
        value = float(_with_plain_numbers((text or "").strip(" ,;")))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
