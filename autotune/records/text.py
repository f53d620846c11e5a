"""Formats figures and values the same way in every output."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from autotune.records.measurements import Config

_ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def figure(value: float | None) -> str:
    """Three significant digits, or every digit before the point. None gives an empty string."""
    if value is None:
        return ""
    if abs(value) < 0.001:
        return f"{value:.2g}"
    magnitude = math.floor(math.log10(abs(float(f"{value:.3g}"))))  # 0.9999 is 1.00
    return f"{value:,.{max(2 - magnitude, 0)}f}"


def significant(value: float) -> float:
    """Rounded to the six significant digits with which figures are stored."""
    return float(f"{value:.6g}")


def times(ratio: float) -> str:
    return f"{figure(ratio)}x"


def percent(share: float) -> str:
    return f"{share:.0%}" if not 0 < share < 0.005 else "under 1%"


def plural(count: int, noun: str) -> str:
    """As in "1 trial" and "2 trials"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}es" if noun.endswith("s") else f"{count:,} {noun}s"


def trial_list(numbers: Sequence[int | str]) -> str:
    """As in "trial 3" and "trials 3, 5"."""
    return f"{'trial' if len(numbers) == 1 else 'trials'} {', '.join(map(str, numbers))}"


def sentences(*parts: str) -> str:
    """Joins the parts that are not empty."""
    return " ".join(filter(None, parts))


def duration(seconds: float) -> str:
    for unit, factor in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * factor:
            return f"{seconds / factor:,.{int(seconds < 10 * factor)}f} {unit}"
    return f"{figure(seconds)} s"


def size(count: float) -> str:
    """A count of bytes in decimal units, as the sizes of buffers are usually quoted."""
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= factor:
            return f"{figure(count / factor)} {unit}"
    return f"{figure(count)} bytes"


def text(value: Any) -> str:
    """A knob's value, as the space file would spell it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def literal(value: Any) -> str:
    """As ``text``, but in quotes where text could pass for a number or for several values."""
    is_word = isinstance(value, str) and re.fullmatch(r"-*[^\W\d][^\s,]*", value)
    plain = is_word and value.lower() not in ("true", "false", "null")
    return value if plain else json.dumps(value, ensure_ascii=False)


def settings(config: Config) -> str:
    return " ".join(f"{name}={literal(value)}" for name, value in config.items())


def printable(words: str) -> str:
    """Spells out control characters, so that a user's text cannot drive a terminal."""
    controls = "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(controls, lambda match: ascii(match[0])[1:-1], words)


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text)


def plain_lines(output: bytes) -> list[str]:
    """The lines that are not blank, free of colours, control codes and invalid UTF-8."""
    text = without_escapes(output.decode(errors="replace"))
    lines = (_CONTROLS.sub("", line).rstrip() for line in text.splitlines())
    return [line for line in lines if line]


def spliced(original: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """Each edit has a start, an end and the text to put there. They must not overlap."""
    parts, done = [], 0
    for start, end, new in sorted(edits):
        parts += [original[done:start], new]
        done = end
    return "".join([*parts, original[done:]])
