"""Turns keys, values, durations and knobs, as people write them, into one plain form."""

import json
import math
import numbers
import os
import re
from collections.abc import Collection, Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from functools import lru_cache
from typing import Annotated, Any

from pydantic import Field

from autotune.errors import ConfigError, errors_under, shown, suggest
from autotune.space.unquoted import Unquoted, number_as_key, read_unquoted
from autotune.space.yaml_reader import MAX_DEPTH

MAX_KNOB_VALUES = 1_000
_LEAST_CONTINUOUS_VALUES = 50  # neighbours then differ by far less than a search can tell apart
VARIABLE_NAME = "[A-Za-z_][A-Za-z0-9_]*"

# These are booleans to PyYAML and text to YAML 1.2. The text "no" would be true in an `if`.
UNQUOTED_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}

_UNIT_SEC = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
DURATION_PART = r"(\d+(?:\.\d*)?|\.\d+) ?(ms|sec|s|min|m|h|d) ?"
# Text that was meant as numbers: 10M, 2**20, (64, 64), the dots in [1, 2, ..., 8], and -1 -2 -3.
_MEANT_AS_NUMBERS = re.compile(
    r"[\d.]+[kKMB]|[\d.]+( ?(\*\*?|\^|/) ?[\d.]+)+|\([\d., ]+\)|\.\.\.|\u2026|-[\d.]+( -[\d.]+)+"
)
LIST_KEYS = ("values", "choices", "grid_search")
RANGE_ALIASES = {"low": "min", "high": "max"}
_KNOB_KEYS = ("min", "max", "step", "factor", "log", *RANGE_ALIASES, *LIST_KEYS, "value")


def any_case(pattern: str) -> str:
    """For JSON Schema, whose patterns have no flag for letter case. Takes no letters in []."""
    return re.sub(r"(?<!\\)[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", pattern)


Duration = Annotated[str, Field(pattern=rf"^\s*({any_case(DURATION_PART)})+\s*$")]


def folded_key(key: object) -> str:
    return str(key).lower().replace("-", "_")


def known_keys(data: Any, valid: Collection[str], noun: str = "a key here") -> dict[str, Any]:
    """A mapping whose keys are autotune's own words, which may be in any letter case."""
    if data is None:
        return {}
    if not isinstance(data, Mapping):
        raise ConfigError(
            f"must be a mapping with keys from: {', '.join(valid)}. Got {shown(data)}."
        )
    folded: dict[str, Any] = {}
    for key, value in data.items():
        name = folded_key(key)
        if name not in valid:
            raise ConfigError(f"is not {noun}. {suggest(name, valid)}", str(key))
        if name in folded:
            raise ConfigError("is given twice, in two spellings. Keep one.", str(key))
        folded[name] = value
    return folded


def named(data: Any) -> dict[str, Any]:
    """A mapping whose keys are the user's names."""
    if data is None:
        return {}
    if not isinstance(data, Mapping):
        raise ConfigError(f"must be a mapping of names to values, not {shown(data)}.")
    for name in data:
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"has the name {shown(name)}. A name is text, and not empty.")
    return dict(data)


def plain_value(value: Any, depth: int = 0) -> Any:
    """The value as JSON can hold it, since a run folder must store it and read it back."""
    if depth > MAX_DEPTH:
        raise ConfigError(f"is nested more than {MAX_DEPTH} levels deep.")
    if isinstance(value, Unquoted):
        return _plain_word(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        if not math.isfinite(value):
            raise ConfigError(f"has {value}, which is not a finite number. Use a large one.")
        return float(value)
    if isinstance(value, Mapping):
        for name in value:
            if not isinstance(name, str):
                raise number_as_key(name)
        return {name: plain_value(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_value(item, depth + 1) for item in value]
    if hasattr(value, "tolist"):  # numpy and torch
        return plain_value(value.tolist(), depth + 1)
    raise ConfigError(
        f"has {shown(value)}. Use numbers, text, booleans, and lists or mappings of those; "
        "give the trainer anything else through a closure."
    )


def _plain_word(word: Unquoted) -> str | None:
    if word.lower() in UNQUOTED_BOOLEANS:
        meant = str(UNQUOTED_BOOLEANS[word.lower()]).lower()
        raise ConfigError(
            f'has {word}, which is ambiguous. Write {meant}, or "{word}" for the text.'
        )
    if re.fullmatch(r"[-+]?\d+,\d+", word):
        raise ConfigError(
            f"has {word}, which is ambiguous. Write decimals with a point; quote text."
        )
    if re.fullmatch("[\u201c\u2018].*[\u201d\u2019]", word):
        raise ConfigError(f'has {word}, in curly quotes. Use straight ones: "{word[1:-1]}".')
    if _MEANT_AS_NUMBERS.fullmatch(word[:60]) or word.count("(") != word.count(")"):
        raise ConfigError(
            f"has {shown(word)}, which would reach the trainer as text. Write a number in full or "
            "as 1e6, and a list in square brackets; if it is text, quote it."
        )
    return None if word == "None" else str(word)


def identity(value: Any) -> str:
    """Equal for values that a trainer takes as equal, such as 1 and 1.0, but not 1 and true."""
    return _spelled(value) if isinstance(value, dict | list) else _spelled_scalar(value)


def _spelled(value: Any) -> str:
    def whole(item: Any) -> Any:
        if isinstance(item, dict):
            return {name: whole(part) for name, part in item.items()}
        if isinstance(item, list):
            return list(map(whole, item))
        return int(item) if isinstance(item, float) and item.is_integer() else item

    return json.dumps(whole(value), sort_keys=True)


_spelled_scalar = lru_cache(maxsize=2**14, typed=True)(_spelled)  # called thousands of times


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def number(value: Any) -> float:
    """Reads a number for one of autotune's own keys, where quotes make no difference."""
    value = read_unquoted(value.strip()) if isinstance(value, str) else value
    if not is_number(value):
        raise ConfigError(f"must be a number, not {shown(value)}.")
    plain: float = plain_value(value)
    return plain


def seconds(value: Any) -> float:
    text = value.strip().lower() if isinstance(value, str) else ""
    if len(text) < 40 and re.fullmatch(f"({DURATION_PART})+", text):
        parts = re.findall(DURATION_PART, text)
        return sum(float(amount) * _UNIT_SEC[unit] for amount, unit in parts)
    try:
        return number(value)
    except ConfigError:
        example = "seconds, or 500ms, 30s, 5m or 1h"
        raise ConfigError(f"must be a duration ({example}), not {shown(value)}.") from None


def switch(value: Any) -> Any:
    """Reads on, off, yes and no as booleans."""
    return UNQUOTED_BOOLEANS.get(value.lower(), value) if isinstance(value, str) else value


def knob_values(spec: Any) -> list[Any]:
    """A knob's distinct values: in rising order if all are numbers, else as written."""
    if spec is None:
        raise ConfigError("has no values. Give a list, or a range such as {min: 1, max: 8}.")
    values = _from_mapping(spec) if isinstance(spec, Mapping) else _listed(spec)
    if not values:
        raise ConfigError("is an empty list. Give at least one value, or remove the knob.")
    return in_order(values)


def in_order(values: list[Any]) -> list[Any]:
    distinct: dict[str, Any] = {}
    for value in values:
        distinct.setdefault(identity(value), value)
    return sorted(distinct.values()) if all(map(is_number, values)) else list(distinct.values())


def _listed(spec: Any) -> list[Any]:
    if isinstance(spec, Unquoted):
        spec = _unbracketed(spec)
    elif hasattr(spec, "tolist"):
        spec = spec.tolist()
    if not isinstance(spec, list | tuple | range | set | frozenset):
        return [plain_value(spec)]
    items = sorted(spec, key=repr) if isinstance(spec, set | frozenset) else spec
    if len(items[: MAX_KNOB_VALUES + 1]) > MAX_KNOB_VALUES:
        raise _too_many()
    for item in items:
        if isinstance(item, Unquoted):
            _refuse_numbers_as_text(item)
    return [plain_value(item) for item in items]


def _unbracketed(word: Unquoted) -> list[Any]:
    if call := re.fullmatch(r"(?:tune\.)?(?:choice|grid_search)\(\[?([^()\[\]]*)\]?\)", word):
        word = Unquoted(call[1])
    elif re.fullmatch(r"[\w.]*\(.*\)", word):
        raise ConfigError(f"has {shown(word)}. Give a list, or a range such as {{min: 1, max: 8}}.")
    pieces = re.split(r", +" if ", " in word else ",", word.rstrip(","))
    values = [read_unquoted(piece.strip()) for piece in pieces]
    for value in values:
        if value is None and "" in pieces:
            raise ConfigError(f"has an empty value in {shown(word)}.")
        if isinstance(value, Unquoted) and re.search("[,'\"]", value):
            raise ConfigError(f"has {shown(word)}, which is ambiguous. Put the list in brackets.")
    return values


def _refuse_numbers_as_text(word: Unquoted) -> None:
    is_date = re.fullmatch(r"\d{4}-\d\d-\d\d", word)
    if re.fullmatch(r"[\d.]+(\s*(-|\.\.|:|;|to|\s)\s*[\d.]+)+", word[:40]) and not is_date:
        raise ConfigError(
            f"has {shown(word)}, which would reach the trainer as text. Write a list such as "
            "[1, 2, 4] or a range such as {min: 1, max: 8}; if it is text, quote it."
        )


def _from_mapping(spec: Mapping[str, Any]) -> list[Any]:
    keys = known_keys(spec, _KNOB_KEYS, "a way to give a knob's values")
    if listed := [key for key in (*LIST_KEYS, "value") if key in keys]:
        if len(keys) > 1:
            raise ConfigError(f"has {' and '.join(keys)}. Give one list, one value or one range.")
        given = keys[listed[0]]
        return [plain_value(given)] if listed == ["value"] else knob_values(given)
    bounds: dict[str, Decimal] = {}
    log = switch(keys.pop("log", False))
    if not isinstance(log, bool):
        raise ConfigError(f"must be true or false, not {shown(log)}.", "log")
    for key, value in keys.items():
        name = RANGE_ALIASES.get(key, key)
        if name in bounds:
            raise ConfigError(f"gives its {name} twice. Keep one.", key)
        with errors_under(key):
            bounds[name] = Decimal(str(number(value)))
    return _range(bounds, log)


def _range(bounds: dict[str, Decimal], log: bool) -> list[Any]:
    """Computed in decimal, so that steps of 0.1 arrive at exactly 0.3 and include the maximum."""
    if "min" not in bounds or "max" not in bounds:
        raise ConfigError("needs both min and max, or a list of values.")
    low, high, step, factor = bounds["min"], bounds["max"], bounds.get("step"), bounds.get("factor")
    if low > high:
        raise ConfigError(f"has min {low} above max {high}.")
    if step is not None and factor is not None:
        raise ConfigError("has both step and factor. Keep one.")
    if step is not None and step <= 0:
        raise ConfigError(f"must be above 0, not {step}.", "step")
    if factor is not None and (factor <= 1 or low <= 0):
        raise ConfigError(
            "needs a factor above 1 and a min above 0, or it would never reach its max."
        )
    whole = low == low.to_integral_value() and high == high.to_integral_value()
    if log and (step is not None or factor is not None):
        raise ConfigError("has log, which is continuous, and also a step or a factor. Keep one.")
    has_fractions = not whole or "." in f"{low}{high}"
    if step is None and factor is None and (log or has_fractions):
        values = _continuous_values(low, high, log)
        if len(values) > MAX_KNOB_VALUES:
            raise _too_many()
        return [float(value) if has_fractions else round(value) for value in values]
    values = [low]
    while (following := values[-1] * factor if factor else values[-1] + (step or 1)) <= high:
        values.append(following)
        if len(values) > MAX_KNOB_VALUES:
            raise _too_many()
    if all(value == value.to_integral_value() for value in values) or (factor and whole):
        return [round(value) for value in values]
    return [float(value) for value in values]


def _continuous_values(low: Decimal, high: Decimal, log: bool) -> list[Decimal]:
    """Round values that a person can read and type, in rising order and with both ends.

    A slightly wider range has the same values and more.
    """
    if log and low <= 0:
        raise ConfigError(f"needs a min above 0 for a log scale, not {low}.")
    if low == high:
        return [low]
    inner = _by_digits(low, high) if log and high >= 10 * low else _by_step(low, high)
    return sorted({low, high, *(value for value in inner if low < value < high)})


def _by_step(low: Decimal, high: Decimal) -> list[Decimal]:
    step = Decimal(10) ** ((high - low) / _LEAST_CONTINUOUS_VALUES).adjusted()
    first = int((low / step).to_integral_value(ROUND_CEILING))
    last = int((high / step).to_integral_value(ROUND_FLOOR))
    return [step * index for index in range(first, last + 1)]


def _by_digits(low: Decimal, high: Decimal) -> list[Decimal]:
    """Numbers of two digits, about 6% apart, so that each decade has an even spread."""
    digits = sorted({round(10 ** (1 + index / 40)) for index in range(40)})
    decades = range(low.adjusted(), high.adjusted() + 1)
    return [Decimal(pair).scaleb(decade - 1) for decade in decades for pair in digits]


def _too_many() -> ConfigError:
    return ConfigError(
        f"has more than {MAX_KNOB_VALUES:,} values. Use a larger step, or a factor such as 2."
    )
