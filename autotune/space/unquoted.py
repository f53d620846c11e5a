"""What an unquoted word in a space file means."""

import math
import re
from decimal import Decimal
from typing import Any

from autotune.errors import ConfigError, shown

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
NUMBER = re.compile(rf"[-+]?({_DIGITS}(\.({_DIGITS})?)?|\.{_DIGITS})([eE][-+]?[0-9]+)?")
_LEADING_ZERO = re.compile(r"[-+]?0[0-9_]+")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([, \u00a0\u202f'][0-9]{3})+(\.[0-9]+)?")
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
MAX_NUMBER = 10**30

# In a command, this marks where YAML has joined two lines with a space. A comment ends there.
FOLDED_BREAK = "\v"


class Unquoted(str):
    """Text that was written without quotes, and so may be a list without its brackets."""


def read_unquoted(word: str) -> Any:
    """YAML 1.2's reading, with ``1e6`` a whole number. Raises ConfigError where it is ambiguous."""
    if word.lower() in _CONSTANTS:
        return _CONSTANTS[word.lower()]
    if _GROUPED.fullmatch(word):
        raise ambiguous_grouping(word)
    if _LEADING_ZERO.fullmatch(word):
        raise ConfigError(
            f"has {shown(word)}, with a leading zero. Write a number without commas and leading "
            "zeros (1000 or 1_000), and put text in quotes."
        )
    if re.fullmatch(r"[-+]?\.(inf|nan)", word, re.IGNORECASE):
        raise ConfigError(f"has {word}, which is not a finite number.")
    if re.fullmatch(r"0x[0-9a-fA-F]{1,16}|0o[0-7]{1,22}", word):
        return int(word, 0)
    digits = word.replace("\N{MINUS SIGN}", "-")
    if not NUMBER.fullmatch(digits):
        return Unquoted(word)
    number = float(digits)
    if not math.isfinite(number) or abs(number) > MAX_NUMBER:
        raise ConfigError(
            f"has {shown(word)}, which is too large a number. If it is text, quote it."
        )
    written_as_float = "." in digits and "e" not in digits.lower()
    if number.is_integer() and not written_as_float:
        return int(Decimal(digits)) if number else 0
    return number


def ambiguous_grouping(written: str) -> ConfigError:
    plain = re.sub(r"[^-+0-9.]", "", written)
    return ConfigError(
        f"has {written}, which could be one number or several. Write {plain} for one number, "
        "or a list with a space after each comma."
    )


def number_as_key(key: object) -> ConfigError:
    return ConfigError(
        f"has the key {shown(key)}, which would reach the trainer as text, since configs are "
        "stored as JSON. Quote it, or use a list of pairs."
    )
