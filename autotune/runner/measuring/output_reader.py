"""Turns the counters that a trainer prints, and the times at which they arrive, into readings."""

import codecs
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import groupby, pairwise
from re import _parser  # type: ignore[attr-defined]  # there is no public way to parse a pattern
from typing import Any, NamedTuple

from autotune.agent.counters import BOUNDARY_INTERVAL_SEC
from autotune.agent.episodes import ReturnChecks
from autotune.agent.protocol import Reading
from autotune.launch.output_formats import OutputFormat
from autotune.records.text import without_escapes

# Each begins with a plain \d and only then looks behind it, so that re skips other text quickly.
_GROUPED = re.compile(
    r"\d(?<!\d\d)(?<!\d[.,]\d)\d{0,2}([,_'\u202f\u00a0])\d{3}(?:\1\d{3})*(?!\d|,\d)"
)
_SUFFIXED = re.compile(
    r"(\d(?<![\w.]\d)\d*(?:\.\d+)?)([kKMG](?![a-z]|B)|[kMG](?=it|step|frame))",
)
_SUFFIXES = {"k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9}


class LinePattern:
    """It sees 1,234 as 1234, and 1.2k as 1200."""

    def __init__(self, pattern: str) -> None:
        self.regex = re.compile(pattern)
        required = sorted(_required_words(_parser.parse(pattern)), key=_shortest, reverse=True)
        self._word_searches = [
            re.compile("|".join(map(re.escape, words)), self.regex.flags).search
            for words in required
        ]

    def candidates(self, lines: list[str]) -> list[str]:
        """The lines that may match. Looking for plain text is many times faster than matching."""
        for search in self._word_searches:
            lines = list(filter(search, lines))
        return lines

    def matches(self, line: str) -> list[re.Match[str]]:
        """Tries the line with plain numbers first, since ``(\\d+)`` would match the 1 of 1,234."""
        spelled = _with_plain_numbers(line)
        found = list(self.regex.finditer(spelled))
        return found or (list(self.regex.finditer(line)) if spelled != line else [])


_NOT_FINITE = re.compile(r"\s*[-+]?(nan|inf)", re.IGNORECASE)


def number(text: str | None) -> float | None:
    text = (text or "").strip(" ,;")
    try:
        value = float(text if text.isdigit() else _with_plain_numbers(text))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _required_words(parsed: Iterable[tuple[Any, Any]]) -> Iterator[list[str]]:
    """Lists of words. A match has one word of each. They have no digits, which get rewritten."""

    def is_plain(item: tuple[Any, Any]) -> bool:
        return item[0] is _parser.LITERAL and not chr(item[1]).isdigit()

    for are_plain, items in groupby(parsed, is_plain):
        if are_plain:
            yield ["".join(chr(code) for _, code in items)]
            continue
        for branches in (value[1] for kind, value in items if kind is _parser.BRANCH):
            choices = [
                max(_required_words(branch), key=_shortest, default=[]) for branch in branches
            ]
            if all(choices):
                yield [word for words in choices for word in words]


def _shortest(words: list[str]) -> int:
    return min(map(len, words))


def _with_plain_numbers(text: str) -> str:
    text = _GROUPED.sub(lambda match: match[0].replace(match[1], ""), text)
    if any(suffix in text for suffix in _SUFFIXES):
        return _SUFFIXED.sub(lambda match: str(int(Decimal(match[1]) * _SUFFIXES[match[2]])), text)
    return text


# Ray puts the name of a worker before each line that the worker prints.
_WORKER_PREFIX = re.compile(r"^\([^()]*pid=[^()]*\) ")
_BRACES = re.compile(r"[{}]")
# A dict that is still open after this many lines was cut short, and must not hide all that follows.
_MAX_DICT_LINES = 5_000


class EvaluationFilter:
    """Knows a dict as Python or JSON prints it, a block of YAML, and keys joined by slashes."""

    def __init__(self, key: str) -> None:
        key = re.escape(key)
        self._dict = re.compile(rf"(?<!\w){key}['\"]?\s*[:=]\s*(?:[\w.]+\([^{{}}]*)?\{{")
        self._block = re.compile(rf"(\s*){key}:\s*$")
        # A path such as evaluation/a/b, or a script's own label such as "eval a:", and its value.
        self._entry = re.compile(
            rf"(?<![a-z])(?:{key}|eval)[/.:_\]]?[ /.]?[\w/.]+['\"]?[\s:=|\u2502]+[^\s,|\u2502]+",
            re.IGNORECASE,
        )
        self._depth = self._dict_lines = 0  # inside the dict
        self._indent: int | None = None  # of the block's key

    def apply(self, line: str) -> str:
        """The rest of the next line, or of the next part of a very long one."""
        if self._indent is not None:
            text = _WORKER_PREFIX.sub("", line)
            if len(text) - len(text.lstrip()) > self._indent:
                return ""
            self._indent = None
        if self._depth:
            line = self._after_dict(line)
        if "eval" not in line.lower():
            return line
        if block := self._block.match(_WORKER_PREFIX.sub("", line)):
            self._indent = len(block[1])
            return ""
        while start := self._dict.search(line):
            self._depth, self._dict_lines = 1, 0
            line = f"{line[: start.start()]}, {self._after_dict(line[start.end() :])}"
        return self._entry.sub("", line)

    def _after_dict(self, text: str) -> str:
        for brace in _BRACES.finditer(text):
            self._depth += 1 if brace[0] == "{" else -1
            if not self._depth:
                return text[brace.end() :]
        self._dict_lines += 1
        if self._dict_lines > _MAX_DICT_LINES:
            self._depth = 0
        return ""


_MAX_LINE_CHARS = 20_000
# Of a flood of lines that all show a rising counter, about this many are read, and as many last.
_SAMPLED_LINES = 8


class _PrintedCount(NamedTuple):
    value: float
    size: float  # the total of its progress bar
    length: float = 1.0  # the env steps for each count


class _Counter:
    """A running total, from a printed counter that may begin above zero and may restart."""

    def __init__(self, pattern: str, never_restarts: bool) -> None:
        self.pattern, self._never_restarts = LinePattern(pattern), never_restarts
        self._last: _PrintedCount | None = None
        self._has_restarted = False
        self._peeked: list[_PrintedCount] = []  # the counts on the unfinished line
        self._peeked_at = 0.0
        self.total = 0.0
        self.moved_at: float | None = None

    def peek(self, unfinished_line: str, now: float) -> None:
        """Notes when a count appeared, since a progress bar's line ends only as the next begins."""
        if (seen := self._counts(self.pattern.candidates([unfinished_line]))) != self._peeked:
            self._peeked, self._peeked_at = seen, now

    def read(self, lines: list[str], now: float) -> None:
        peeked, self._peeked = self._peeked, []
        lines = self.pattern.candidates(lines)
        for seen in self._sample(lines) or self._counts(lines):
            last = self._last
            if last and seen.size == last.size:
                if seen.value < last.value:
                    if self._never_restarts:
                        continue
                    self._has_restarted = True
                if gain := seen.value - (last.value if seen.value >= last.value else 0):
                    self.total += gain * seen.length
                    self.moved_at = self._peeked_at if seen in peeked else now
            if last is None or seen.size >= last.size:
                self._last = seen

    def _sample(self, lines: list[str]) -> list[_PrintedCount] | None:
        """A few of the counts in very many lines, if the others would add nothing to them."""
        if len(lines) < 4 * _SAMPLED_LINES or self._has_restarted or self._last is None:
            return None
        body, tail = lines[:-_SAMPLED_LINES], self._counts(lines[-_SAMPLED_LINES:])
        counts = self._counts(body[:: len(body) // _SAMPLED_LINES]) + tail
        pairs = pairwise([self._last, *counts])
        rises = all(a.size == b.size and a.value <= b.value for a, b in pairs)
        return counts if tail and rises else None

    def _counts(self, lines: list[str]) -> list[_PrintedCount]:
        found = []
        for line in lines:
            for match in self.pattern.matches(line):
                if (value := number(match[1])) is not None and value >= 0:
                    size = number(match["total"]) if "total" in match.re.groupindex else None
                    length = float(match.groupdict().get("length") or 1)
                    found.append(_PrintedCount(value, math.inf if size is None else size, length))
        return found


class OutputReader:
    def __init__(self, patterns: OutputFormat, scale: float) -> None:
        self._scale, never_restarts = scale, patterns.never_restarts
        self._steps = _Counter(patterns.steps, never_restarts)
        self._updates = _Counter(patterns.updates, never_restarts) if patterns.updates else None
        self._returns = LinePattern(patterns.returns) if patterns.returns else None
        self._skip_from = re.compile(patterns.skip_from) if patterns.skip_from else None
        self._skip_until = re.compile(patterns.skip_until) if patterns.skip_until else None
        key = patterns.evaluation_key
        self._evaluation = EvaluationFilter(key) if key else None
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished, self._skipping = "", False
        self._episodes, self._return_sum, self._checks = 0, 0.0, ReturnChecks()
        self._last = Reading("output", -math.inf, by_meter=False)

    def feed(self, output: bytes, now: float) -> Reading | None:
        """Returns a reading if the step counter has moved. Each counts as a cycle boundary."""
        if lines := self._finished_lines(output):
            self._read(self._of_training(lines), now)
        if self._unfinished:
            self._steps.peek(self._unfinished, now)

        moved_at, steps = self._steps.moved_at, round(self._steps.total * self._scale)
        if moved_at is None or steps == self._last.steps:
            return None
        if moved_at - self._last.time < BOUNDARY_INTERVAL_SEC:
            return None
        self._last = replace(
            self._last,
            time=moved_at,
            steps=steps,
            updates=round(self._updates.total) if self._updates else 0,
            episodes=self._episodes,
            return_sum=self._return_sum,
            mark=True,
            not_finite=self._checks.not_finite,
            fingerprint=self._checks.fingerprint,
        )
        return self._last

    def _finished_lines(self, output: bytes) -> list[str]:
        """A line that never ends is finished up to its latest count, and a long one in parts."""
        text = without_escapes(self._unfinished + self._decoder.decode(output))
        lines = text.replace("\r", "\n").split("\n")
        if max(map(len, lines)) > _MAX_LINE_CHARS:
            lines = [part for line in lines for part in _parts(line)]
        last = lines.pop()
        cut = _latest_count_start(self._steps.pattern, last)
        self._unfinished = last[cut:]
        return list(filter(None, [*lines, last[:cut]]))

    def _of_training(self, lines: list[str]) -> list[str]:
        if self._evaluation:
            lines = list(map(self._evaluation.apply, lines))
        if self._skip_from is None:
            return lines
        kept = []
        for line in lines:
            if self._skipping or self._skip_from.search(line):
                self._skipping = bool(self._skip_until and not self._skip_until.search(line))
            else:
                kept.append(line)
        return kept

    def _read(self, lines: list[str], now: float) -> None:
        self._steps.read(lines, now)
        if self._updates:
            self._updates.read(lines, now)
        if self._returns:
            for line in self._returns.candidates(lines):
                for match in self._returns.matches(line):
                    if (value := number(match[1])) is not None:
                        self._episodes += 1
                        self._return_sum += value
                        self._checks.add(value)
                    elif _NOT_FINITE.match(match[1] or ""):
                        self._checks.add(math.nan)


def _parts(line: str) -> Iterator[str]:
    """Cuts a line that is too long to match, if possible between two of its entries."""
    start = 0
    while len(line) - start > _MAX_LINE_CHARS:
        least, most = start + _MAX_LINE_CHARS // 2, start + _MAX_LINE_CHARS - 100
        gaps = (line.rfind(gap, least, most) for gap in (", ", "  ", " ", ","))
        end = next((at + 1 for at in gaps if at >= 0), most)
        yield line[start:end]
        start = end
    yield line[start:]


def _latest_count_start(pattern: LinePattern, line: str) -> int:
    """Where the last of several counts on the line begins, or 0 if it has no more than one."""
    if not pattern.candidates([line]):
        return 0
    spans = [match.span() for match in pattern.regex.finditer(line)]
    if len(spans) < 2:  # the pattern may match only once the numbers have been made plain
        return line.rfind(" ") + 1 if len(pattern.matches(line)) > 1 else 0
    (_, previous_end), (start, _) = spans[-2:]
    # The match may begin inside a word or a number, which must stay whole.
    word_start = line.rfind(" ", previous_end - 1, start) + 1
    return word_start or (previous_end if line[start].isdigit() else start)
