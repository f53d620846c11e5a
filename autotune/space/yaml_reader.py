"""Reads a space file into plain data, with the line of every key, and within fixed limits.

ruamel parses the text into nodes. The data is built from those here, and not by its constructors,
since unquoted words are read by autotune's own rules, and no tag may construct an object.
"""

import json
import re
import shlex
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import Node, ScalarNode, SequenceNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tag import Tag

from autotune.errors import ConfigError, KeyPath
from autotune.space.unquoted import (
    FOLDED_BREAK,
    Unquoted,
    ambiguous_grouping,
    number_as_key,
    read_unquoted,
)

MAX_FILE_BYTES = 128 * 1024
MAX_DEPTH = 20
MAX_VALUES = 5_000  # keys and values in all, with each alias counted as what it stands for

_TAG_PREFIX = "tag:yaml.org,2002:"
_UNQUOTED_TAG = "?"
_DATA_TAGS = ("str", "int", "float", "bool", "null", "seq", "map", _UNQUOTED_TAG)
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep."
_TOO_MANY = f"has more than {MAX_VALUES:,} values, with aliases expanded."


@dataclass(frozen=True)
class Document:
    data: Any
    lines: dict[KeyPath, int] = field(default_factory=dict)
    spellings: dict[KeyPath, str] = field(default_factory=dict)  # of numbers such as 3.10

    def line_of(self, path: KeyPath) -> int | None:
        """The line of ``path``, or of the nearest key above it."""
        folded = {_fold(known): line for known, line in self.lines.items()}
        for length in range(len(path), -1, -1):
            if line := self.lines.get(path[:length]) or folded.get(_fold(path[:length])):
                return line
        return None


def read_document(path: Path) -> Document:
    """Raises ConfigError for the contents, and OSError for the file."""
    with path.open("rb") as file:
        raw = file.read(MAX_FILE_BYTES + 1)
    if len(raw) > MAX_FILE_BYTES:
        raise ConfigError(
            f"is larger than {MAX_FILE_BYTES // 1024} KiB, the limit for a space file."
        )
    lines = re.split(r"\r\n?|\n", decoded(raw)[0].rstrip("\x1a"))
    text = "\n".join(line.rstrip(" \t") for line in lines)
    # A file that was copied from a page with its Markdown fence. The lines keep their numbers.
    text = re.sub(r"(?s)\A(\s*)```\w*(\n.*\n)```\s*\Z", r"\1\2", text)
    _refuse_lookalikes(text)
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver, yaml.max_depth = _Resolver, MAX_DEPTH + 1
    try:
        roots = [root for root in yaml.compose_all(text) if root.value != ""]
    except YAMLError as error:
        raise _syntax_error(error, text) from None
    if len(roots) > 1:
        raise ConfigError("holds a second document. Keep one.", line=_line(roots[1]))
    builder = _Builder(text)
    data = builder.build(roots[0], ()) if roots else None
    return Document(data, builder.lines, builder.spellings)


def decoded(raw: bytes) -> tuple[str, str]:
    """The text of a YAML or JSON file, and the encoding that writes it back. Raises ConfigError."""
    encoding = json.detect_encoding(raw)  # YAML and JSON share this rule, which never guesses
    try:
        return raw.decode(encoding), encoding
    except UnicodeDecodeError as error:
        raise ConfigError(
            f"has the byte 0x{error.object[error.start]:02X}, which is not valid in UTF-8 or "
            "UTF-16. Save the file as UTF-8.",
            line=error.object.count(b"\n", 0, error.start) + 1,
        ) from None


def _refuse_lookalikes(text: str) -> None:
    """YAML takes a no-break space for a letter, which silently changes the structure."""
    for number, line in enumerate(text.split("\n"), 1):
        if re.match(r" *\u00a0|[^#\"']*[:,-]\u00a0", line):
            raise ConfigError("has a no-break space. Replace it with an ordinary one.", line=number)


class _Resolver(VersionedResolver):
    """Leaves unquoted words to ``read_unquoted``, and ends the parsing of a huge list early."""

    _nodes = 0

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        self._nodes += 1
        if self._nodes > MAX_VALUES:
            raise ConfigError(_TOO_MANY, line=self.loadumper.reader.line + 1)
        if kind is ScalarNode and implicit[0]:
            return Tag(suffix=_UNQUOTED_TAG)
        return super().resolve(kind, value, implicit)


class _Builder:
    def __init__(self, text: str) -> None:
        self.lines: dict[KeyPath, int] = {}
        self.spellings: dict[KeyPath, str] = {}
        self._text, self._size = text, 0

    def build(self, node: Node, path: KeyPath, parents: tuple[Node, ...] = ()) -> Any:
        line = self.lines.setdefault(path, _line(node))
        tag = str(node.tag).removeprefix(_TAG_PREFIX)
        self._size += 1
        try:
            if node in parents:
                raise ConfigError(f"uses *{node.anchor} before it is defined in full.")
            if tag not in _DATA_TAGS:
                raise ConfigError(f"has the tag {node.tag}. A space file holds data only.")
            if isinstance(node, ScalarNode):
                if tag == _UNQUOTED_TAG and re.fullmatch(r"\d+\.\d*[1-9]0+", node.value):
                    self.spellings[(*_fold(path[:1]), *path[1:])] = node.value
                return self._word(node, path) if _is_text(path) else _scalar(node.value, tag)
        except ConfigError as error:
            raise ConfigError(error.message, *path, line=line) from None
        if len(path) > MAX_DEPTH or self._size > MAX_VALUES:
            message = _TOO_DEEP if len(path) > MAX_DEPTH else _TOO_MANY
            raise ConfigError(message, line=self.lines[path[:2]])
        build = self._sequence if isinstance(node, SequenceNode) else self._mapping
        return build(node, path, (*parents, node))

    def _word(self, node: ScalarNode, path: KeyPath) -> Any:
        """A script gets 3.10 and 010 as they are written, as it would from a shell."""
        is_plain, is_item = not node.style, isinstance(path[-1], int)
        is_null = node.value.lower() == "null" or (node.value == "~" and len(path) == 1)
        if is_plain and (not node.value or (is_null and not is_item)):
            return None
        text = _scalar(node.value, "str")
        if is_plain and len(path) == 1 and re.match(r"[ \t]+#", self._text[node.end_mark.index :]):
            _refuse_comment_in_quotes(text, str(path[0]))
        if len(path) > 1:
            return Unquoted(text) if is_plain else text
        source = self._text[node.start_mark.index : node.end_mark.index]
        if node.style in ("'", '"'):
            source = source[:-1]
        return _with_folded_breaks(text, source)

    def _sequence(self, node: Node, path: KeyPath, parents: tuple[Node, ...]) -> list[Any]:
        # [64,128,256] is three numbers. In [500, 1,500] the commas are of two kinds.
        is_spaced = any(self._text[item.start_mark.index - 1] != "," for item in node.value[1:])
        for item in node.value:
            if is_spaced or str(item.value[:1]) == "0":
                self._refuse_split_number(item, path)
        for before, item in pairwise(node.value if is_spaced and _is_text(path) else ()):
            if self._text[before.end_mark.index : item.start_mark.index] == "," and not (
                any(not isinstance(side, ScalarNode) or side.style for side in (before, item))
            ):
                message = f"has {before.value},{item.value}, which YAML cuts at the comma."
                raise ConfigError(f"{message} Quote it, or add a space.", *path, line=_line(item))
        return [self.build(item, (*path, n), parents) for n, item in enumerate(node.value)]

    def _mapping(self, node: Node, path: KeyPath, parents: tuple[Node, ...]) -> dict[str, Any]:
        written: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, line, previous = key_node.value, _line(key_node), (*path, *list(written)[-1:])
            if not isinstance(key_node, ScalarNode):
                raise ConfigError("has a key that is not a plain name.", *path, line=line)
            self._refuse_split_number(key_node, previous)
            if key in written:
                message = f"is given twice, first on line {self.lines[(*path, key)]}. Keep one."
                raise ConfigError(message, *path, key, line=line)
            self.lines[(*path, key)] = line
            value = self.build(value_node, (*path, key), parents)
            if key == "<<" and not key_node.style:
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise ConfigError("can merge only mappings with <<.", *path, line=line)
                    merged |= {name: item for name, item in source.items() if name not in merged}
            elif value is None and re.fullmatch(r"[\d.]+", key):
                message = f"has a comma before {key}. Write decimals with a point, and lists in []."
                raise ConfigError(message, *previous, line=line)
            elif value is None and ":" in key and not key_node.style:
                raise ConfigError(f"needs a space after the colon in {key}.", *path, line=line)
            elif len(path) > 1 and not key_node.style and re.fullmatch(r"-?[\d.]+", key):
                raise ConfigError(number_as_key(key).message, *path, line=line)
            else:
                written[key] = value
        return merged | written

    def _refuse_split_number(self, node: Node, path: KeyPath) -> None:
        """Refuses what looks like the 024 of 1,024, which YAML has cut at the comma."""
        start = node.start_mark.index
        before = re.search(r"(?<![\w.])\d{1,3},$", self._text[max(start - 5, 0) : start])
        groups = re.match(r"\d{3}(,\d{3}\b)*", self._text[start : start + 40])
        if before and groups and node.value == groups[0][:3]:
            message = ambiguous_grouping(before[0] + groups[0]).message
            raise ConfigError(message, *path, line=_line(node))


def _is_text(path: KeyPath) -> bool:
    """True for the keys whose values are words of a command line."""
    folded = _fold(path[:2])
    is_words = folded[:1] in (("command",), ("trial_args",), ("environ",))
    return (is_words and len(path) <= 2) or folded == ("config_file", "path")


def _refuse_comment_in_quotes(text: str, key: str) -> None:
    """``text`` stands before a comment. It is the command line under ``key``."""
    try:
        shlex.split(text + " ")
    except ValueError:
        raise ConfigError(
            "ends inside quotes, since YAML takes a space and # for the start of a comment, even "
            f"there. Write `{key}: |` and indent the line below that."
        ) from None


def _with_folded_breaks(text: str, source: str) -> str:
    """Marks each space that stands for a line break in the source. Both end with the same words."""
    parts = re.split(r"([ \t\n]+)", text.rstrip(" \t\n"))
    written = re.split(r"([ \t\n]+)", source.rstrip(" \t\n"))
    for index in range(2, min(len(parts), len(written)) + 1, 2):
        if parts[-index] == " " and "\n" in written[-index]:
            parts[-index] = FOLDED_BREAK
    return "".join(parts)


def _scalar(text: str, tag: str) -> Any:
    if tag == "str":  # JSON writes a character beyond U+FFFF as two escapes, which this joins
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    value = read_unquoted(text)
    return float(value) if tag == "float" and isinstance(value, int) else value


def _syntax_error(error: YAMLError, text: str) -> ConfigError:
    if not isinstance(error, MarkedYAMLError) or error.problem_mark is None:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        return ConfigError("has a control character. Is this a text file?", line=line)
    line = error.problem_mark.line + 1
    if isinstance(error, MaxDepthExceededError):
        return ConfigError(_TOO_DEEP, line=line)
    for number, content in enumerate(text.split("\n"), 1):
        if abs(number - line) <= 1 and "\t" in content.partition("#")[0]:
            return ConfigError("has a tab. YAML takes only spaces there.", line=number)
    cause = error.problem
    if error.context and error.context_mark:
        cause = f"{cause}, {error.context} that starts on line {error.context_mark.line + 1}"
    keys = re.findall(r"(?m)^([\w-]+):", "\n".join(text.split("\n")[:line]))
    hint = ""
    if keys and _fold((keys[-1],))[0] in ("command", "trial_args"):
        hint = f" To paste a command as it is, write `{keys[-1]}: |` and indent it below that."
    return ConfigError(f"is not valid YAML: {cause}.{hint}", line=line)


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1


def _fold(path: KeyPath) -> KeyPath:
    return tuple(part.lower().replace("-", "_") if isinstance(part, str) else part for part in path)
