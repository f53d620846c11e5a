"""Matches a pattern against a trainer's lines, fast enough that the trainer never waits for it."""

import math
import re
from decimal import Decimal
from re import _parser  # type: ignore[attr-defined]

_GROUPED = re.compile(r"(?<!\d)(?<!\d[.,])\d{1,3}([,_'\u202f\u00a0])\d{3}(\1\d{3})*(?!\d|,\d)")
_SUFFIXED = re.compile(
    r"(?<![\w.])(\d+(?:\.\d+)?)([kKMG])(?![a-z]|B)|(?<![\w.])(\d+(?:\.\d+)?)([kMG])(?=it|step|frame)"
)
_MAY_BE_SPELLED = re.compile(r"\d(?:[kKMG]|[,_'\u202f\u00a0]\d{3})")
_SUFFIXES = {"k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9}


class LinePattern:
    """It sees 1,234 as 1234, and 1.2k as 1200."""

    def __init__(self, pattern: str) -> None:
        self.regex = re.compile(pattern)
        self._ignores_case = bool(self.regex.flags & re.IGNORECASE)
        self._words = _required_words(pattern)

    def candidates(self, lines: list[str]) -> list[str]:
        """The lines that may match. Looking for plain text is many times faster than matching."""
        for word in self._words:
            if self._ignores_case:
                word = word.casefold()
                lines = [line for line in lines if word in line.casefold()]
            else:
                lines = [line for line in lines if word in line]
        return lines

    def matches(self, line: str) -> list[re.Match[str]]:
        """Tries the line with plain numbers first, since ``(\\d+)`` would match the 1 of 1,234."""
        spelled = _with_plain_numbers(line)
        found = list(self.regex.finditer(spelled))
        return found or (list(self.regex.finditer(line)) if spelled != line else [])


def number(text: str | None) -> float | None:
    try:
        value = float(_with_plain_numbers((text or "").strip(" ,;")))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _required_words(pattern: str) -> list[str]:
    """Text that every match contains, the longest first. It has no digits, which get rewritten."""
    words = [""]
    for kind, value in _parser.parse(pattern):
        if kind is _parser.LITERAL and not chr(value).isdigit():
            words[-1] += chr(value)
        else:
            words.append("")
    return sorted(filter(None, words), key=len, reverse=True)


def _with_plain_numbers(text: str) -> str:
    def expanded(match: re.Match[str]) -> str:
        digits, suffix = filter(None, match.groups())
        return str(int(Decimal(digits) * _SUFFIXES[suffix]))

    if not _MAY_BE_SPELLED.search(text):
        return text
    return _SUFFIXED.sub(expanded, _GROUPED.sub(lambda m: m[0].replace(m[1], ""), text))
