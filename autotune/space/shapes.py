"""JSON Schemas of the spellings that ``values`` and ``script_keys`` read.

An editor cannot tell whether a word was quoted, so where that matters these let it pass.
Patterns keep to what Python and JavaScript share, which has no flag for letter case.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from autotune.attach.formats import FORMATS
from autotune.space import scalars, values

Shape = dict[str, Any]

# YAML 1.2 reads 1_000 as text, and the loader takes a number in quotes too.
_NUMERAL = f"\N{MINUS SIGN}?{scalars.NUMBER.pattern}|0x[0-9a-fA-F]+|0o[0-7]+"


def any_case(pattern: str) -> str:
    """``pattern`` has no letters in brackets."""
    return re.sub(r"(?<!\\)[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", pattern)


def spellings(names: Iterable[str]) -> str:
    """A pattern for autotune's own words, in any letter case, and with hyphens for underscores."""
    return f"^({any_case('|'.join(names)).replace('_', '[-_]')})$"


def word(choices: Iterable[str], also: Iterable[str] = ()) -> Shape:
    """Editors offer the ``choices``."""
    offered = list(choices)
    return {
        "type": ["string"],
        "pattern": spellings([*offered, *also]),
        "patternErrorMessage": f"Choose from: {', '.join(offered)}.",
        "examples": offered,
    }


def number(kind: str = "number", **bounds: float) -> Shape:
    return {
        "type": [kind, "string"],
        "pattern": rf"^\s*({_NUMERAL})\s*$",
        "patternErrorMessage": "Must be a number.",
        **bounds,
    }


def duration(**bounds: float) -> Shape:
    return {
        **number("number", **bounds),
        "pattern": rf"^\s*({_NUMERAL}|({any_case(values.DURATION_PART)})+)\s*$",
        "patternErrorMessage": "Must be seconds, or a duration such as 500ms, 30s, 5m or 1h.",
    }


def or_null(shape: Shape) -> Shape:
    return {**shape, "type": [*shape["type"], "null"]}


def or_none(shape: Shape) -> Shape:
    return {**or_null(shape), "pattern": rf"{shape['pattern']}|^\s*{any_case('none')}\s*$"}


def own_keys(properties: Mapping[str, Shape]) -> Shape:
    """Closed to other keys. ``schema`` adds the other spellings of these."""
    return {"type": ["object", "null"], "properties": dict(properties), "ownKeys": True}


def named(shape: Shape) -> Shape:
    return {"type": ["object", "null"], "additionalProperties": shape}


def has_key(*names: str) -> Shape:
    """At least one of them. An editor words its complaint after the first alternative."""
    in_any_spelling = {"not": {"propertyNames": {"not": {"pattern": spellings(names)}}}}
    return {"anyOf": [*({"required": [name]} for name in names), in_any_spelling]}


def for_mappings(shape: Shape) -> Shape:
    return {"if": {"type": "object"}, "then": shape}


TEXT: Shape = {"type": ["string"]}
EXPRESSION: Shape = {"type": ["string", "number", "boolean"]}
RULES: Shape = {"type": ["array", "string", "null"], "items": EXPRESSION}
FORMAT = or_null(word(["auto", *FORMATS]))
PATTERN: Shape = {
    "type": ["string", "null"],
    "pattern": r"\(",
    "patternErrorMessage": r"Needs a group around the number, as in 'step=(\d+)'.",
}
# To YAML, a placeholder without quotes is a mapping of one key and no value.
TEMPLATE: Shape = {
    "type": ["string", "number", "boolean", "null", "object"],
    "minProperties": 1,
    "maxProperties": 1,
    "additionalProperties": {"type": "null"},
}
COMMAND: Shape = {"type": ["string", "array", "null"], "minItems": 1, "items": TEMPLATE}
ENVIRON: Shape = {**named(TEMPLATE), "propertyNames": {"pattern": f"^{values.VARIABLE_NAME}$"}}

_KNOB_KEYS: dict[str, Shape] = {
    "min": {**number(), "description": "The first value of a range."},
    "max": {**number(), "description": "The end of a range, which is included."},
    "step": {**number(exclusiveMinimum=0), "description": "Added to get the next value."},
    "factor": {**number(exclusiveMinimum=1), "description": "Each value is this times the last."},
    **{
        alias: {**number(), "description": f"The same as {name}.", "doNotSuggest": True}
        for alias, name in values.RANGE_ALIASES.items()
    },
    **{
        name: {"minItems": 1, "description": "A list of values.", "doNotSuggest": True}
        for name in values.LIST_KEYS
    },
    "value": {"description": "The only value, which may be a mapping or a list."},
}
_LISTED = (*values.LIST_KEYS, "value")
KNOB: Shape = {
    **own_keys(_KNOB_KEYS),
    "type": ["array", "object", "string", "number", "boolean"],
    "description": "A list of values, or a range such as {min: 1, max: 64, factor: 2}.",
    "minItems": 1,
    **for_mappings(
        {
            "if": has_key(*_LISTED),
            "then": {"maxProperties": 1},
            "else": {"allOf": [has_key("min", "low"), has_key("max", "high")], "maxProperties": 3},
        }
    ),
}
