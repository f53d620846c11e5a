"""Matches a pattern against a trainer's lines, fast enough that the trainer never waits for it."""

import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import groupby
from re import _parser  # type: ignore[attr-defined]  # there is no public way to parse a pattern
from typing import Any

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
            choices = [max(_required_words(own), key=_shortest, default=[]) for own in branches]
            if all(choices):
                yield [word for words in choices for word in words]


def _shortest(words: list[str]) -> int:
    return min(map(len, words))


def _with_plain_numbers(text: str) -> str:
    text = _GROUPED.sub(lambda match: match[0].replace(match[1], ""), text)
    if any(suffix in text for suffix in _SUFFIXES):
        return _SUFFIXED.sub(lambda match: str(int(Decimal(match[1]) * _SUFFIXES[match[2]])), text)
    return text
