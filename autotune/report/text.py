"""Figures and values, as every output writes them."""

import json
import math
import re
from typing import Any

from autotune.records import Config


def figure(value: float | None) -> str:
    """Three significant digits, or every digit before the point. Nothing for what is missing."""
    if value is None:
        return ""
    if abs(value) < 0.001:
        return f"{value:.2g}"
    return f"{value:,.{max(2 - math.floor(math.log10(abs(value))), 0)}f}"


def times(ratio: float) -> str:
    return f"{figure(ratio)}x"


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
    """With control characters spelled out, so that a user's text cannot drive a terminal."""
    controls = "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(controls, lambda match: ascii(match[0])[1:-1], words)
