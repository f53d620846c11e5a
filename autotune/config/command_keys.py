"""Validators for the keys that describe a command, as people write them."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from autotune.config.values import plain_value
from autotune.errors import ConfigError, shown, suggest
from autotune.targets.output_formats import FORMATS

_SHELL_OPERATOR = re.compile(r"\|\|?|&&?|;|\d?>>?.*|<")

# What a file may hold, for the JSON Schema.
Word = str | float | bool | dict[str, None] | None
Pattern = Annotated[str, Field(pattern=r"\(")] | None
FormatName = Literal["auto", *FORMATS] | None  # type: ignore[valid-type]


def template_value(value: Any) -> Any:
    """To YAML, a placeholder without quotes is a mapping of one key and no value."""
    if isinstance(value, Mapping) and list(value.values()) == [None]:
        return f"{{{next(iter(value))}}}"
    return plain_value(value)


def template_text(value: Any) -> str:
    value = str(value) if isinstance(value, str) else template_value(value)
    if isinstance(value, list | dict) or "\0" in str(value):
        raise ConfigError(f"must be one word or number, not {shown(value)}. Put it in quotes.")
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def command_words(command: Any) -> list[str] | None:
    if command is None:
        return None
    if isinstance(command, str):
        command = _split(re.sub(r"\\\n|\\ (?=-)", " ", command))  # lines continued as in a shell
    if not isinstance(command, list | tuple) or not command:
        raise ConfigError(f"must be a command line or a list of its words, not {shown(command)}.")
    words = [template_text(word) for word in command]
    if re.match(r"\w+=", words[0]):
        raise ConfigError(f"starts with {words[0]}, but there is no shell. Move it under environ.")
    return words


def _split(line: str) -> list[str]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise ConfigError(f"cannot be split into words: {str(error).lower()}.") from None
    unquoted = re.sub(r"'[^']*'|\"[^\"]*\"", "_", line).split()
    if found := next((w for w in unquoted if _SHELL_OPERATOR.fullmatch(w) or "$" in w), None):
        raise ConfigError(
            f"has {found}, but there is no shell. Quote it if the script should get it as it "
            "is, or run a shell script of your own."
        )
    return words


def format_name(value: Any) -> str | None:
    name = None if value is None else str(value).lower().replace("-", "_")
    if name not in (None, "auto", *FORMATS):
        raise ConfigError(f"cannot be {shown(value)}. {suggest(str(name), ['auto', *FORMATS])}")
    return name


def pattern(value: Any) -> str | None:
    if value is None:
        return None
    try:
        groups = re.compile(str(value)).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise ConfigError(f"is not a valid pattern: {error}.") from None
    if not groups:
        raise ConfigError(r"needs a group around the number, as in 'step=(\d+)'.")
    return str(value)


def function_names(value: Any) -> list[str]:
    names = [value] if isinstance(value, str) else value or []
    if not isinstance(names, list | tuple) or not all(str(name).isidentifier() for name in names):
        raise ConfigError(f"must be a list of function names, as in [test], not {shown(value)}.")
    return list(map(str, names))
