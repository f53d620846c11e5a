"""Gives a command and its variables, as people paste them, the meaning that they have in a shell.

The words become templates (see ``launch/placeholders.py``), in which ``~`` and variables are still
references. ``shlex`` cannot do this, since it does not tell which parts of a word were quoted.
A request that a run folder stored has been through this already.
"""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autotune.errors import ConfigError, KeyPath, errors_under, shown
from autotune.launch.placeholders import EMPTY_WORD, RUN_PLACEHOLDERS, escaped
from autotune.launch.secret_forms import MARKER
from autotune.space.command_keys import template_text
from autotune.space.request import Request
from autotune.space.unquoted import FOLDED_BREAK, Unquoted
from autotune.space.values import VARIABLE_NAME, named

_BREAKS = f"\n{FOLDED_BREAK}"
_PROMPT = re.compile(r"\A(\([\w.-]+\) +)?(\[?[\w.-]+@[^\n$#]*[$#] |[$%>\u276f] |!(?=\w))")
_ASSIGNMENT = re.compile(rf"({VARIABLE_NAME})=")
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh")

# Hydra nests its interpolations, as in ${oc.env:DATA,${paths.root}}. This takes four levels.
_BRACES = r"\{(?:[^{}]|" * 3 + r"\{[^{}]*\}" + r")*\}" * 3
_DOLLAR = rf"\$(?:{_BRACES}|\(pwd\)|\(PWD\)|\(|{VARIABLE_NAME})?"
_DEFAULT = r":?-[^{}$`\"'\\~]*"
_VARIABLE = re.compile(rf"\$({VARIABLE_NAME})|\$\{{({VARIABLE_NAME})({_DEFAULT})?\}}")
_HOME = r"~[\w.-]*(?=[/:]|\Z)"
_QUOTED = r"""'[^']*'|"(?:\\[\s\S]|[^"\\])*\""""
_SPECIAL = r"`|\$[\d@*#?!$]"  # a command's output, or one of the shell's own parameters
_NEEDS_SHELL = re.compile(rf"{_SPECIAL}|\$\(|\$\{{[#!]?[A-Z_][A-Z\d_]*[-:+=?#%/^,\[].*")

# A backslash that ends a line also ends a word, unless the next line goes on with that word.
_ESCAPE = rf"\\(?![ \t]*(?:[{FOLDED_BREAK}]|\n[-\s]|\Z)|[ ]-)[\s\S]"
_TOKEN = re.compile(
    rf"""
      [ \t]+ | \\[ \t]*(?:[{_BREAKS}]|\Z) | \\[ ](?=[-\s]) | \#[^{_BREAKS}]*
    | (?P<end> ; | && | [{_BREAKS}][ \t]* )
    | (?P<word> (?: {_QUOTED} | {_ESCAPE} | {_DOLLAR} | [^ \t{_BREAKS};&|<>'"\\] )++ )
    | (?P<other> [&|<>]+ | . )
    """,
    re.VERBOSE,
)
# No program starts like a flag or like Hydra's lr=0.1, so such a line needs no backslash before it.
_ARGUMENT = re.compile(r"[-+{]|[a-z][\w./]*=")
# Hydra's ${name} is in lower case, and is meant to be passed on.
_MEANT_FOR_A_SHELL = re.compile(r"^~[\w.-]*/|^~$|\$[A-Za-z_]|\$\{[A-Z_][A-Z\d_]*[}:]")


class WithoutPlaceholders(list[str]):
    """A command from a terminal, whose braces are literal: its words, or one whole line."""


@dataclass
class _Scope:
    """What a command's references can refer to."""

    placeholders: Collection[str] | None  # None where braces are literal
    environ: dict[str, str] = field(default_factory=dict)  # templates, by variable

    def text(self, text: str, expands: bool = True) -> str:
        """The template for a text that is one word, and whose quotes are part of it."""
        parts = rf"\\?{_DOLLAR}|(?<![^:]){_HOME}" if expands else _DOLLAR
        return self._replace(parts, text, expands)

    def shell_word(self, source: str, expands: bool) -> str:
        """The template for a word of a command line, with its quotes and backslashes."""
        before_home = "(?<=[=:])" if _ASSIGNMENT.match(source) else r"\A"
        parts = rf"{_QUOTED}|{_SPECIAL}|\\?{_DOLLAR}|\\[\s\S]|{before_home}{_HOME}"
        return self._replace(parts, source, expands)

    def _replace(self, parts: str, text: str, expands: bool) -> str:
        return re.sub(rf"{parts}|[{{}}]", lambda part: self._part(part[0], expands), text)

    def _part(self, part: str, expands: bool) -> str:
        if part[0] == "\\":
            return "" if part[1] in _BREAKS else self.text(part[1:], expands=False)
        if part[0] == "'":
            return self.text(part[1:-1], expands=False).replace(FOLDED_BREAK, " ")
        if part[0] == '"':
            parts = rf"{_SPECIAL}|\\?{_DOLLAR}|\\[`\"\\{_BREAKS}]"
            return self._replace(parts, part[1:-1], expands).replace(FOLDED_BREAK, " ")
        if part[0] == "~":
            return self._variable("HOME") if part == "~" else escaped(os.path.expanduser(part))
        if part[0] in "$`":
            return self._reference(part, expands)
        return escaped(part) if self.placeholders is None else part

    def _reference(self, part: str, expands: bool) -> str:
        if part.startswith("${{") and self.placeholders is not None:
            return part  # the doubled braces are literal ones already
        if part.startswith("${") and (name := part[2:-1]) in (self.placeholders or ()):
            raise ConfigError(
                f"has {part}, which is ambiguous. Write {{{name}}} for autotune's value, or "
                f"${{{{{name}}}}} to pass {part} on, as to Hydra."
            )
        if not expands:
            return escaped(part)
        if part.lower() == "$(pwd)":
            return self._variable("PWD")
        if variable := _VARIABLE.fullmatch(part):
            return self._variable(variable[1] or variable[2], variable[3] or "")
        if _NEEDS_SHELL.fullmatch(part):
            raise _no_shell(part)
        return escaped(part)  # no variable has such a name, so it is Hydra's

    def _variable(self, name: str, default: str = "") -> str:
        return self.environ.get(name, f"{{${name}{default}}}")


def read_pasted(keys: dict[str, Any], workdir: Path) -> dict[str, Any]:
    """The keys, with templates for the command, ``trial_args`` and ``environ``."""
    sections = (keys.get(name) for name in ("space", "fixed", "derived"))
    names = [name for section in sections if isinstance(section, Mapping) for name in section]
    command = keys.get("command")
    is_literal = isinstance(command, WithoutPlaceholders)
    scope = _Scope(None if is_literal else [*names, *RUN_PLACEHOLDERS])
    with errors_under("environ"):
        for name, value in named(keys.get("environ")).items():
            with errors_under(name):
                scope.environ[name] = _assigned(name, scope.text(template_text(value)))
    if isinstance(command, WithoutPlaceholders) and _is_whole_line(command, workdir):
        command = command[0]
    read: dict[str, Any] = {"environ": scope.environ}
    for key, given in (("command", command), ("trial_args", keys.get("trial_args"))):
        with errors_under(key):
            read[key] = _words(given, scope, has_program=key == "command")
    if isinstance(file := keys.get("config_file"), Mapping):
        with errors_under("config_file"):
            read["config_file"] = {key: _config_key(key, file[key], scope) for key in file}
    return keys | read


def _assigned(name: str, template: str) -> str:
    """In PATH=$PATH:/more, the old value may well be missing."""
    return template.replace(f"{{${name}}}", f"{{${name}:-}}")


def _is_whole_line(words: list[str], workdir: Path) -> bool:
    return len(words) == 1 and " " in words[0] and not os.path.isfile(workdir / words[0])


def _words(given: Any, scope: _Scope, has_program: bool) -> Any:
    if isinstance(given, str):
        return _split_line(given, scope, has_program)
    if not isinstance(given, list | tuple):
        return given
    words: list[str] = []
    for item in given:
        if item is None:
            continue
        is_first = has_program and not words
        word = _listed_word(item, scope, is_first, _is_shell_script(words))
        if is_first and (assignment := _ASSIGNMENT.match(word)):
            scope.environ[assignment[1]] = word[assignment.end() :]
        else:
            words.append(word or EMPTY_WORD)
    return words


def _split_line(line: str, scope: _Scope, has_program: bool) -> list[str]:
    """Variables that the line sets are added to ``scope.environ``."""
    line = re.sub(r"\r\n?", "\n", line).strip(f" \t{_BREAKS}")
    words: list[str] = []
    assigned: dict[str, str] = {}  # before the current command's first word
    end = ""  # the operator or line break since the last word
    for token in _TOKEN.finditer(_PROMPT.sub("", line) if has_program else line):
        source = token[0]
        if source in ("'", '"'):
            raise ConfigError("cannot be split into words: no closing quotation.")
        if token["other"]:
            raise _no_shell(source)
        if token["end"] and (not words or words[0] in ("export", "set")):
            scope.environ |= assigned
            words, assigned = [], {}
        elif token["end"] and end not in (";", "&&"):
            end = source
        elif token["word"]:
            if _starts_a_command(source, end, words[0] if words and has_program else None):
                raise _no_shell(f"a second command ({source} ...)")
            template, end = _line_word(source, scope, words), ""
            if has_program and words in ([], ["export"]) and _ASSIGNMENT.match(source):
                name, _, value = template.partition("=")
                assigned[name] = _assigned(name, value)
            elif any(f"{{${name}}}" in template for name in assigned):
                raise _no_shell(f"{source}, whose variable the same line sets")
            else:
                words += _fields(source, template, scope)
    scope.environ |= assigned
    return words


def _starts_a_command(source: str, end: str, program: str | None) -> bool:
    """A line that is indented, or that YAML has joined to the last, holds more arguments."""
    if end == "\n":
        return not _ARGUMENT.match(source)
    return end in (";", "&&") or (bool(end) and source == program)


def _line_word(source: str, scope: _Scope, before: Sequence[str]) -> str:
    unquoted = re.sub(rf"{_QUOTED}|\\[\s\S]|\${_BRACES}", "'", source)
    _refuse_lookalikes(unquoted)
    # These are a pattern of files, bash's $'...', and the ^ with which Windows continues a line.
    if "*" in unquoted or "$'" in unquoted or source == "^":
        raise _no_shell(source)
    return scope.shell_word(source, expands=not _is_shell_script(before))


def _fields(source: str, template: str, scope: _Scope) -> list[str]:
    """A variable that stands alone and without quotes is split at the spaces in its value."""
    if _VARIABLE.fullmatch(source) and re.fullmatch(r"\{\$[^{}]*\}", template):
        return [template.replace("{$", "{$@")]
    if source.startswith("$") and source.strip("${}") in scope.environ:
        return template.split()
    return [template or EMPTY_WORD]


def _no_shell(what: str) -> ConfigError:
    return ConfigError(
        f"has {what}, but there is no shell. Keep the one command that trains: it runs in workdir, "
        "and its output is logged. Put literal text in single quotes, end a line that goes on with "
        "a backslash, and move anything else into a shell script of your own."
    )


def _is_shell_script(before: Sequence[str]) -> bool:
    """True for the word after ``bash -c``, whose variables that shell expands."""
    has_shell = any(os.path.basename(word) in _SHELLS for word in before[-4:])
    return has_shell and bool(re.fullmatch(r"-[a-z]*c", before[-1]))


def _refuse_lookalikes(text: str) -> None:
    """Web pages and word processors put these in place of spaces, dashes and quotes."""
    for at, character in enumerate(text):
        kind, before = unicodedata.category(character), text[:at]
        is_invisible = kind[0] == "Z" or kind == "Cf"
        is_dash = (kind == "Pd" or character == "\N{MINUS SIGN}") and not before.strip("-")
        is_quote = character in "\u201c\u201d\u201e\u2018" or (character, at) == ("\u2019", 0)
        if not character.isascii() and (is_invisible or is_dash or is_quote):
            name = unicodedata.name(character, "invisible character").lower()
            fix = "- or --" if is_dash else "straight quotes" if is_quote else "ordinary spaces"
            raise ConfigError(
                f"has the character U+{ord(character):04X} ({name}) in {shown(text)}. "
                f"Retype it with {fix}."
            )


def _listed_word(item: Any, scope: _Scope, is_first: bool, is_script: bool) -> str:
    """An item in quotes is literal. Without them, ``~`` and variables are expanded."""
    text = template_text(item)
    flag = re.match(r"[-\u2010-\u2015\u2212]+[A-Za-z][\w-]*\W?|\S*[^\S \t\n][-\u2013]", text)
    is_bare = isinstance(item, Unquoted) and not is_script
    if flag or is_bare or (is_first and "/" not in text):
        _refuse_lookalikes(flag[0] if flag and not is_bare else text)
    if is_bare and re.match(r"--?[A-Za-z][\w-]* ", text):
        raise ConfigError(
            f"has {shown(text)} as one word. Make the flag and its value two items, or quote it."
        )
    if not is_bare and not is_script and scope.placeholders is not None:
        # In quotes $NAME has always been literal, but ${NAME} can only mean the variable.
        parts = re.split(r"(\$\{[A-Z_][A-Z\d_]*\})", text)
        return "".join(scope.text(part, expands=bool(n % 2)) for n, part in enumerate(parts))
    return scope.text(text, expands=is_bare)


def _config_key(key: Any, value: Any, scope: _Scope) -> Any:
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


def literal_value_notices(
    request: Request, passed: Collection[str], spellings: Mapping[KeyPath, str]
) -> Iterator[str]:
    """Names the values under fixed and space that a shell would have passed on otherwise.

    ``passed`` are the command's placeholders, and ``spellings`` the numbers such as 3.10.
    """
    for section, values in (("fixed", request.fixed), ("space", request.space)):
        for name in (name for name in values if name in passed):
            items = values[name] if isinstance(values[name], list) else [values[name]]
            texts = (item for item in items if isinstance(item, str) and not MARKER.search(item))
            if text := next(filter(_MEANT_FOR_A_SHELL.search, texts), None):
                yield (
                    f"{section}.{name} reaches the script as {shown(text)}, since ~ and variables "
                    "are not expanded in a value. Write it out, or move that part into the command."
                )
            written = (word for path, word in spellings.items() if path[:2] == (section, name))
            # Among a knob's values, 0.10 is only aligned with its neighbours.
            if number := next((n for n in written if section == "fixed" or n[0] != "0"), None):
                yield (
                    f"{section}.{name} has the number {number}, which reaches the script as "
                    f"{float(number)}. If it is text, such as a version, put it in quotes."
                )
