"""Gives a command and its variables, as people paste them, the meaning that they have in a shell.

This is done once, to the user's own input. A request that a run folder stored has been through it.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from autotune.errors import ConfigError, errors_under, shown
from autotune.launch.placeholders import EMPTY_WORD, RUN_PLACEHOLDERS
from autotune.space.command_keys import template_text
from autotune.space.shell_line import (
    ASSIGNMENT,
    Scope,
    is_shell_script,
    refuse_lookalikes,
    split_line,
)
from autotune.space.unquoted import Unquoted
from autotune.space.values import named


class WithoutPlaceholders(list[str]):
    """A command from a terminal, whose braces are literal: its words, or one whole line."""


def read_pasted(
    keys: dict[str, Any], workdir: Path, notices: list[str] | None = None
) -> dict[str, Any]:
    """The keys, with templates for the command, ``trial_args`` and ``environ``.

    What may not mean what the user expects is added to ``notices``.
    """
    sections = (keys.get(name) for name in ("space", "fixed", "derived"))
    names = [name for section in sections if isinstance(section, Mapping) for name in section]
    command = keys.get("command")
    is_literal = isinstance(command, WithoutPlaceholders)
    scope = Scope(workdir, None if is_literal else [*names, *RUN_PLACEHOLDERS])
    with errors_under("environ"):
        for name, value in named(keys.get("environ")).items():
            with errors_under(name):
                template = scope.text(template_text(value))
            # As in PATH: $PATH:/more, where the old value may well be missing.
            scope.environ[name] = template.replace(f"{{${name}}}", f"{{${name}:-}}")
    if isinstance(command, WithoutPlaceholders) and _is_whole_line(command, workdir):
        command = command[0]
    read: dict[str, Any] = {"environ": scope.environ}
    for key, given in (("command", command), ("trial_args", keys.get("trial_args"))):
        with errors_under(key):
            read[key] = _words(given, scope, has_program=key == "command")
    if isinstance(file := keys.get("config_file"), Mapping):
        with errors_under("config_file"):
            read["config_file"] = {key: _config_key(key, own, scope) for key, own in file.items()}
    if notices is not None:
        notices += scope.notices
    return keys | read


def _is_whole_line(words: list[str], workdir: Path) -> bool:
    return len(words) == 1 and " " in words[0] and not os.path.isfile(workdir / words[0])


def _words(given: Any, scope: Scope, has_program: bool) -> Any:
    if isinstance(given, str):
        return split_line(given, scope, has_program)
    if not isinstance(given, list | tuple):
        return given
    words: list[str] = []
    for item in given:
        if item is None:
            continue
        is_first = has_program and not words
        word = _listed_word(item, scope, is_first, is_shell_script(words))
        if is_first and (assignment := ASSIGNMENT.match(word)):
            scope.environ[assignment[1]] = word[assignment.end() :]
        else:
            words.append(word or EMPTY_WORD)
    return words


def _listed_word(item: Any, scope: Scope, is_first: bool, is_script: bool) -> str:
    """An item in quotes is literal. Without them, ``~`` and variables are expanded."""
    text = template_text(item)
    flag = re.match(r"[-\u2010-\u2015\u2212]+[A-Za-z][\w-]*\W?|\S*[^\S \t\n][-\u2013]", text)
    is_bare = isinstance(item, Unquoted) and not is_script
    if flag or is_bare or (is_first and "/" not in text):
        refuse_lookalikes(flag[0] if flag and not is_bare else text)
    if is_bare and re.match(r"--?[A-Za-z][\w-]* ", text):
        raise ConfigError(
            f"has {shown(text)} as one word. Make the flag and its value two items, or quote it."
        )
    if not is_bare and not is_script and scope.placeholders is not None:
        # In quotes $NAME has always been literal, but ${NAME} can only mean the variable.
        parts = re.split(r"(\$\{[A-Z_][A-Z\d_]*\})", text)
        return "".join(scope.text(part, expands=bool(n % 2)) for n, part in enumerate(parts))
    return scope.text(text, expands=is_bare)


def _config_key(key: Any, value: Any, scope: Scope) -> Any:
    if str(key).lower() in ("text", "encoding"):
        raise ConfigError("is not a key here. The file that path names is read.", str(key))
    if str(key).lower() != "set" or not isinstance(value, Mapping):
        return value
    changes = dict(value)
    for name, change in value.items():
        if isinstance(change, str) and "${" in change:  # the script's own interpolation
            with errors_under(key, name):
                changes[name] = scope.text(change, expands=False)
    return changes
