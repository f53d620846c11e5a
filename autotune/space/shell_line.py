"""Splits a command line into words as bash would, or says what in it needs a real shell.

The words are templates (see ``targets/placeholders.py``), in which ``~`` and variables are still
references. ``shlex`` cannot do this, since it does not tell which parts of a word were quoted.
"""

import glob
import os
import re
import shutil
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autotune.errors import ConfigError, shown
from autotune.launch.placeholders import EMPTY_WORD, escaped
from autotune.space.unquoted import FOLDED_BREAK
from autotune.space.values import VARIABLE_NAME

ASSIGNMENT = re.compile(rf"({VARIABLE_NAME})=")

_BREAKS = f"\n{FOLDED_BREAK}"
_OWN_SCRIPT = "Quote it if the script should get it as it is, or run a shell script of your own."
_OPERATOR = re.compile(r"&&|\|\||&>>?|\|&?|[<>]&[\d-]?|>>|<<<?|[;&<>]")
_OPERATOR_ADVICE = {
    ">": "Remove it: each trial's output is kept in its log.",
    "|": "Remove it: each trial's output is kept in its log.",
    "&": "Remove it: autotune starts and ends each trial itself.",
}
_PROMPT = re.compile(r"\A(\([\w.-]+\) +)?(\[?[\w.-]+@[^\n$#]*[$#] |[$%>\u276f] |!(?=\w))")
_FENCE = re.compile(r"\A(?:```|~~~)(?:[\w-]*[\n\v])?(.*?)(?:```|~~~)\Z|\A`([^`]*)`\Z", re.DOTALL)
_SHELL_COMMANDS = ("cd", "source", ".", "conda", "module", "export", "unset", "set", "ulimit")
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh")


@dataclass
class Scope:
    """What a command's references can refer to."""

    workdir: Path
    placeholders: Collection[str] | None  # None where braces are literal
    environ: dict[str, str] = field(default_factory=dict)  # templates, by variable
    notices: list[str] = field(default_factory=list)

    def literal(self, text: str) -> str:
        return escaped(text) if self.placeholders is None else text

    def dollar(self, text: str, at: int, expands: bool = True) -> tuple[str, int]:
        """The template for what starts with the dollar sign at ``at``, and where that ends."""
        if text.startswith("${", at):
            if text.startswith("${{", at) and self.placeholders is not None:
                return "$", at + 1  # the doubled braces are literal ones already
            return self._braced(text, at, expands)
        if expands and text.startswith(("$(pwd)", "$(PWD)"), at):
            return self._variable("PWD"), at + len("$(pwd)")
        if expands and text.startswith("$(", at):
            raise ConfigError(f"has $(...), but there is no shell. {_OWN_SCRIPT}")
        if expands and (name := re.match(VARIABLE_NAME, text[at + 1 :])):
            return self._variable(name[0]), at + 1 + name.end()
        return "$", at + 1

    def _braced(self, text: str, at: int, expands: bool) -> tuple[str, int]:
        depth = 0
        for end in range(at + 1, len(text)):
            if not (depth := depth + (text[end] == "{") - (text[end] == "}")):
                break
        inner, whole = text[at + 2 : end], text[at : end + 1]
        if depth:
            return "$", at + 1
        if inner in (self.placeholders or ()):
            raise ConfigError(
                f"has {whole}, which is ambiguous. Write {{{inner}}} for autotune's value, or "
                f"${{{{{inner}}}}} to pass {whole} on, as to Hydra."
            )
        if expands and (own := re.fullmatch(rf"({VARIABLE_NAME})(:?-[^{{}}$`\"'\\~]*)?", inner)):
            return self._variable(own[1], own[2] or ""), end + 1
        if expands and re.fullmatch(r"[#!]?[A-Z_][A-Z\d_]*[-:+=?#%/^,\[].*", inner):
            raise ConfigError(f"has {whole}, but there is no shell. {_OWN_SCRIPT}")
        return escaped(whole), end + 1  # no variable has such a name, so it is Hydra's

    def _variable(self, name: str, default: str = "") -> str:
        return self.environ.get(name, f"{{${name}{default}}}")

    def home(self, text: str, at: int, ends: str) -> tuple[str, int]:
        """The template for the tilde at ``at``, whose user name one of ``ends`` must follow."""
        own = re.match(rf"~([\w.-]*)(?=[/{re.escape(ends)}]|\Z)", text[at:])
        if own and not own[1]:
            return self._variable("HOME"), at + 1
        return (escaped(os.path.expanduser(own[0])), at + own.end()) if own else ("~", at + 1)

    def text(self, text: str, expands: bool = True, expands_home: bool = True) -> str:
        """The template for a text that is one word, and whose quotes are part of it."""
        template, at = "", 0
        while at < len(text):
            if expands and text.startswith("\\$", at):
                part, at = self.dollar(text, at + 1, expands=False)
            elif text[at] == "$":
                part, at = self.dollar(text, at, expands)
            elif expands and expands_home and text[at] == "~" and text[at - 1 : at] in ("", ":"):
                part, at = self.home(text, at, ":")
            else:
                part, at = self.literal(text[at]), at + 1
            template += part
        return template


def split_line(line: str, scope: Scope, has_program: bool = True) -> list[str]:
    """Variables that the line sets are added to ``scope.environ``. Raises ConfigError."""
    line = re.sub(r"\r\n?", "\n", line).strip(f" \t{_BREAKS}")
    if fence := _FENCE.match(line):
        line = (fence[1] or fence[2] or "").strip(f" \t{_BREAKS}")
    return _Splitter(_PROMPT.sub("", line) if has_program else line, scope, has_program).split()


def refuse_lookalikes(text: str) -> None:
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


def is_shell_script(before: Sequence[str]) -> bool:
    """True for the word after ``bash -c``, whose variables that shell expands."""
    has_shell = any(os.path.basename(word) in _SHELLS for word in before[-4:])
    return has_shell and bool(re.fullmatch(r"-[a-z]*c", before[-1]))


class _Splitter:
    def __init__(self, line: str, scope: Scope, has_program: bool) -> None:
        self._line, self._at, self._scope, self._has_program = line, 0, scope, has_program
        self._words: list[str] = []
        self._assigned: dict[str, str] = {}  # before the current command's first word
        self._bare_variables: list[str] = []  # those without quotes in the current word
        self._ended_by = ""  # the operator that ended the command

    def split(self) -> list[str]:
        line = self._line
        while self._at < len(line):
            rest = line[self._at :]
            if blank := re.match(
                rf"[ \t]+|\\[ \t]*([{_BREAKS}]|\Z)|\\ (?=\s|-)|#[^{_BREAKS}]*", rest
            ):
                self._at += blank.end()
            elif rest[0] in _BREAKS:
                self._at += 1
                self._line_break(rest)
            elif operator := _OPERATOR.match(rest):
                self._at += operator.end()
                self._operator(operator[0])
            elif self._ended_by:
                raise self._second_command(f"after {self._ended_by}")
            else:
                self._word()
        self._scope.environ |= self._assigned
        return self._words

    def _line_break(self, rest: str) -> None:
        """A line of arguments needs no backslash before it, since no shell could run it alone."""
        if not self._words or self._words[0] in ("export", "set"):
            self._end_of_setup()
            return
        first = re.match(r"[ \t]*(?:[A-Z_]+=\S* +(?=[\w./]+ ))*([^\s;]*)", rest[1:])
        name = first[1] if first else ""
        is_program = name in _SHELL_COMMANDS or shutil.which(
            self._scope.workdir / name if "/" in name else name
        )
        is_unindented = rest[0] == "\n" and rest[1:2] not in (" ", "\t")
        repeats_program = name == self._words[0] and self._has_program
        if repeats_program or (is_program and is_unindented) or self._is_shell_command:
            raise self._second_command("on a line of its own")
        # Such a line has always become arguments, and it may be meant so.
        is_script = name.endswith((".sh", ".bash")) or is_program
        may_be_command = is_unindented or (is_script and not self._words[-1].startswith("-"))
        if may_be_command and re.fullmatch(r"[A-Za-z_./~][\w./~-]*", name):
            second = re.split(f"[{_BREAKS}]", rest[1:])[0].split()[0]
            self._scope.notices.append(
                f"The line that starts with {second} is passed as arguments to the command before "
                "it, and is not run. If it is a second command, remove it or put both in a shell "
                "script. If not, end the line before it with a backslash."
            )

    @property
    def _is_shell_command(self) -> bool:
        return self._has_program and self._words[0] in ("cd", "source", ".")

    def _end_of_setup(self) -> None:
        self._scope.environ |= self._assigned
        self._words, self._assigned = [], {}

    def _operator(self, operator: str) -> None:
        if operator not in (";", "&&"):
            advice = _OPERATOR_ADVICE.get(operator.replace("&>", ">")[0], "")
            raise ConfigError(f"has {operator}, but there is no shell. {advice} {_OWN_SCRIPT}")
        if not self._words or self._words[0] in ("export", "set"):
            self._end_of_setup()
        else:
            self._ended_by = operator

    def _second_command(self, where: str) -> ConfigError:
        advice = "Keep the one that trains, or put both in a shell script of your own."
        if self._words[0] == "cd":
            advice = "It runs in the space file's folder, so put the file there and remove the cd."
        elif self._words[0] in _SHELL_COMMANDS:
            advice = f"Run {self._words[0]} before autotune, or name a shell script of your own."
        elif "line" in where:
            advice += " If the line goes on, end the one before it with a backslash."
        second = re.split(f"[{_BREAKS}]", self._line[self._at :].strip())[0].split(" ")[0]
        return ConfigError(
            f"has a second command {where} ({second} ...), but there is no shell. {advice}"
        )

    def _word(self) -> None:
        start = self._at
        template, unquoted = self._read_word()
        source = self._line[start : self._at]
        refuse_lookalikes(unquoted)
        if source == "^" and self._line[self._at : self._at + 1] in _BREAKS:
            raise ConfigError("continues a line with ^, as Windows does. Use a backslash.")
        assignment = ASSIGNMENT.match(source)
        if assignment and self._has_program and self._words in ([], ["export"]):
            name, value = assignment[1], template[assignment.end() :]
            self._assigned[name] = value.replace(f"{{${name}}}", f"{{${name}:-}}")
        elif used := [name for name in self._assigned if f"{{${name}}}" in template]:
            raise ConfigError(
                f"sets {used[0]} and uses ${used[0]} on one line, where a shell would give its old "
                "value. Set it under environ."
            )
        elif re.fullmatch(r"\$\w+|\$\{[^{}]+\}", source) and re.fullmatch(
            r"\{\$[^{}]*\}", template
        ):
            self._words.append(template.replace("{$", "{$@"))
        elif source.strip("${}") in self._scope.environ and source.startswith("$"):
            self._words += template.split()
        elif spaced := next((n for n in self._bare_variables if self._has_spaces(n)), None):
            raise ConfigError(
                f"has ${spaced} in {shown(source)}, and a shell would split that word at the "
                "spaces in its value. Put it in double quotes."
            )
        elif re.search(r"[*?[]", unquoted):
            self._words += self._matches(template, "*" in unquoted) or [template]
        else:
            self._words.append(template or EMPTY_WORD)

    def _has_spaces(self, name: str) -> bool:
        known = {**os.environ, "PWD": str(self._scope.workdir), **self._scope.environ}
        return bool(re.search(r"[ \t\n]", known.get(name, "")))

    def _read_word(self) -> tuple[str, str]:
        """Returns the template, and the word with an underscore for each part that is quoted."""
        line, scope, template, unquoted = self._line, self._scope, "", ""
        expands, self._bare_variables = not is_shell_script(self._words), []
        while self._at < len(line) and (character := line[self._at]) not in f" \t{_BREAKS};&|<>":
            at, is_plain = self._at, False
            if character == "\\":
                if re.match(rf"\\([ \t]*({FOLDED_BREAK}|\n(?=[-\s])|\Z)| (?=-))", line[at:]):
                    break
                part, self._at = self._escape(at)
            elif character == "'":
                if (end := line.find("'", at + 1)) < 0:
                    raise ConfigError("cannot be split into words: no closing quotation.")
                quoted = line[at + 1 : end].replace(FOLDED_BREAK, " ")
                part, self._at = scope.text(quoted, expands=False), end + 1
            elif character == '"':
                part = self._double_quoted(expands)
            elif character in "$`":
                part = self._substitution(expands, r"[\d@*#?!$'\"]")
                if expands:
                    self._bare_variables += re.findall(r"^\$\{?(\w+)(?![\w.])", line[at : self._at])
            elif character == "~" and re.fullmatch(rf"({VARIABLE_NAME}=(.*:)?)?", unquoted):
                part, self._at = scope.home(line, at, f" \t{_BREAKS};{':' if unquoted else ''}")
            else:
                part, self._at, is_plain = scope.literal(character), at + 1, True
            template, unquoted = template + part, unquoted + (character if is_plain else "_")
        return template, unquoted

    def _escape(self, at: int) -> tuple[str, int]:
        if self._line[at + 1] == "$":
            return self._scope.dollar(self._line, at + 1, expands=False)
        character = self._line[at + 1]
        return "" if character in _BREAKS else self._scope.literal(character), at + 2

    def _double_quoted(self, expands: bool) -> str:
        line, template = self._line, ""
        self._at += 1
        while self._at < len(line) and (character := line[self._at]) != '"':
            if re.match(rf"\\[$`\"\\{_BREAKS}]", line[self._at : self._at + 2]):
                part, self._at = self._escape(self._at)
            elif character in "$`":
                part = self._substitution(expands, r"[\d@*#?!$]")
            else:
                part = self._scope.literal(character.replace(FOLDED_BREAK, " "))
                self._at += 1
            template += part
        if self._at == len(line):
            raise ConfigError("cannot be split into words: no closing quotation.")
        self._at += 1
        return template

    def _substitution(self, expands: bool, special: str) -> str:
        if found := re.match(rf"`|\${special}", self._line[self._at :]):
            if expands:
                advice = _OWN_SCRIPT.replace("Quote it", "Put it in single quotes")
                raise ConfigError(f"has {found[0]}, but there is no shell. {advice}")
            self._at += 1
            return found[0][0]
        template, self._at = self._scope.dollar(self._line, self._at, expands)
        return template

    def _matches(self, template: str, has_star: bool) -> list[str]:
        """The files that a pattern names. As in bash, one that names none is passed as it is."""
        parts = re.fullmatch(r"(?:\{\$(\w+)\}/)?([^{}]*)", template)
        if parts is None:
            if has_star and "/" in template:
                raise ConfigError(
                    f"has * beside a placeholder in {shown(template)}, but there is no shell. "
                    f"{_OWN_SCRIPT}"
                )
            return []
        name, pattern = parts.groups()
        folder: Mapping[str, str] = {**os.environ, "PWD": str(self._scope.workdir)}
        root = self._scope.workdir / (folder.get(name, "") if name else "")
        prefix = f"{{${name}}}/" if name else ""
        return [prefix + escaped(path) for path in sorted(glob.glob(pattern, root_dir=root))]
