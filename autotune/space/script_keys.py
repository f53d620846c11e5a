"""The keys that describe an unmodified script, as people write them."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from autotune.attach.formats import FORMATS
from autotune.errors import suggest
from autotune.space.problem import Problem, shown
from autotune.space.values import plain_value

_SHELL_OPERATOR = re.compile(r"\|\|?|&&?|;|\d?>>?.*|<")


def template_value(value: Any) -> Any:
    """To YAML, a placeholder without quotes is a mapping of one key and no value."""
    if isinstance(value, Mapping) and list(value.values()) == [None]:
        return f"{{{next(iter(value))}}}"
    return plain_value(value)


def template_text(value: Any) -> str:
    value = str(value) if isinstance(value, str) else template_value(value)
    if isinstance(value, list | dict) or "\0" in str(value):
        raise Problem(f"must be one word or number, not {shown(value)}. Put it in quotes.")
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def command_words(command: Any) -> list[str] | None:
    if command is None:
        return None
    if isinstance(command, str):
        command = _split(re.sub(r"\\\n|\\ (?=-)", " ", command))  # lines continued as in a shell
    if not isinstance(command, list | tuple) or not command:
        raise Problem(f"must be a command line or a list of its words, not {shown(command)}.")
    words = [template_text(word) for word in command]
    if re.match(r"\w+=", words[0]):
        raise Problem(f"starts with {words[0]}, but there is no shell. Move it under environ.")
    return words


def _split(line: str) -> list[str]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise Problem(f"cannot be split into words: {str(error).lower()}.") from None
    unquoted = re.sub(r"'[^']*'|\"[^\"]*\"", "_", line).split()
    if found := next((w for w in unquoted if _SHELL_OPERATOR.fullmatch(w) or "$" in w), None):
        raise Problem(
            f"has {found}, but there is no shell. Quote it if the script should get it as it "
            "is, or run a shell script of your own."
        )
    return words


def format_name(value: Any) -> str | None:
    name = None if value is None else str(value).lower().replace("-", "_")
    if name not in (None, "auto", *FORMATS):
        raise Problem(f"cannot be {shown(value)}. {suggest(str(name), ['auto', *FORMATS])}")
    return name


def pattern(value: Any) -> str | None:
    if value is None:
        return None
    try:
        groups = re.compile(str(value)).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise Problem(f"is not a valid pattern: {error}.") from None
    if not groups:
        raise Problem(r"needs a group around the number, as in 'step=(\d+)'.")
    return str(value)
