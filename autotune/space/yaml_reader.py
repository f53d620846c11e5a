"""Reads a space file into plain data, with the line of every key, and within fixed limits.

The data is built from the parser's events, so a limit is met as soon as it is passed, and no tag
can construct an object.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from autotune.space.problem import KeyPath, Problem
from autotune.space.scalars import ambiguous_grouping, number_as_key, read_bare

MAX_FILE_BYTES = 128 * 1024
MAX_DEPTH = 20
MAX_VALUES = 5_000  # keys and values in all, with each alias counted as what it stands for

_TAG_PREFIX = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG_PREFIX + name for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass(frozen=True)
class Document:
    data: Any
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def line_of(self, path: KeyPath) -> int | None:
        """The line of ``path``, or of the nearest key above it."""
        folded = {_fold(known): line for known, line in self.lines.items()}
        for length in range(len(path), -1, -1):
            if line := self.lines.get(path[:length]) or folded.get(_fold(path[:length])):
                return line
        return None


def read_document(path: Path) -> Document:
    """Raises Problem for the contents, and OSError for the file."""
    with path.open("rb") as file:
        raw = file.read(MAX_FILE_BYTES + 1)
    if len(raw) > MAX_FILE_BYTES:
        raise Problem(f"is larger than {MAX_FILE_BYTES // 1024} KiB, the limit for a space file.")
    lines = re.split(r"\r\n?|\n", _decode(raw).rstrip("\x1a"))
    text = "\n".join(line.rstrip(" \t") for line in lines)
    _refuse_lookalikes(text)
    try:
        return _Builder(text).document()
    except YAMLError as error:
        raise _syntax_problem(error, text) from None


def _decode(raw: bytes) -> str:
    encoding = next((name for bom, name in _BOMS if raw.startswith(bom)), "utf-8-sig")
    if encoding == "utf-8-sig" and raw[:2].count(0) == 1:
        encoding = "utf-16-be" if raw[0] == 0 else "utf-16-le"
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8-sig":
            raise Problem(f"is not valid {encoding.upper()}. Save it as UTF-8.") from None
    # Line by line: a comment pasted from Windows must not garble the UTF-8 around it.
    return "".join(map(_decode_line, raw.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)))


def _decode_line(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", errors="replace")


def _refuse_lookalikes(text: str) -> None:
    """YAML takes a no-break space for a letter, which silently changes the structure."""
    for number, line in enumerate(text.split("\n"), 1):
        if re.match(r" *\u00a0|[^#\"']*[:,-]\u00a0", line):
            raise Problem("has a no-break space. Replace it with an ordinary one.", line=number)


class _Builder:
    def __init__(self, text: str) -> None:
        self._text = text
        self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
        self._lines: dict[KeyPath, int] = {}
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # the value, its size and its depth
        self._size = self._deepest = 0

    def document(self) -> Document:
        data = None
        for event in self._events:
            if isinstance(event, events.DocumentStartEvent):
                first = next(self._events)
                more = self._value(first, ())
                if data is not None and more is not None:
                    raise Problem("holds a second document. Keep one.", line=_line(first))
                data = more if data is None else data
        return Document(data, self._lines)

    def _value(self, event: Any, path: KeyPath) -> Any:
        line, size_before, deepest_before = _line(event), self._size, self._deepest
        self._lines.setdefault(path, line)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                message = f"uses *{event.anchor} before it is defined in full."
                raise Problem(message, *path, line=line)
            value, size, depth = self._anchors[event.anchor]
            self._grow(size, len(path) + depth, path, line)
            return value
        if event.tag is not None and event.tag not in _PLAIN_TAGS:
            raise Problem(
                f"has the tag {event.tag}. A space file holds data only.", *path, line=line
            )
        self._deepest = 0
        self._grow(1, len(path), path, line)
        if isinstance(event, events.ScalarEvent):
            value = self._scalar(event, path)
        elif isinstance(event, events.SequenceStartEvent):
            value = self._sequence(path)
        else:
            value = self._mapping(path)
        if event.anchor:
            size, depth = self._size - size_before, self._deepest - len(path)
            self._anchors[event.anchor] = value, size, depth
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _grow(self, size: int, depth: int, path: KeyPath, line: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise Problem(f"is nested more than {MAX_DEPTH} levels deep.", *path[:2], line=line)
        if self._size > MAX_VALUES:
            message = f"takes the file past {MAX_VALUES:,} values, with aliases expanded."
            raise Problem(message, *path[:2], line=line)

    def _scalar(self, event: Any, path: KeyPath) -> Any:
        if event.tag == _TAG_PREFIX + "str" or (event.style and event.tag is None):
            # JSON writes a character beyond U+FFFF as two escapes.
            return event.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        try:
            value = read_bare(event.value)
        except Problem as problem:
            raise Problem(problem.message, *path, line=_line(event)) from None
        is_float = event.tag == _TAG_PREFIX + "float" and isinstance(value, int)
        return float(value) if is_float else value

    def _sequence(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        grouped, spaced = None, False
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            if problem := self._split_number(event, path):
                grouped = grouped or problem
                if event.value.startswith("0"):
                    raise problem
            elif items and self._text[event.start_mark.index - 1] != ",":
                spaced = True
            items.append(self._value(event, (*path, len(items))))
        # [64,128,256] is three numbers. In [500, 1,500] the commas are of two kinds.
        if grouped and spaced:
            raise grouped
        return items

    def _mapping(self, path: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            line = _line(event)
            if problem := self._split_number(event, (*path, *list(own)[-1:])):
                raise problem
            if not isinstance(event, events.ScalarEvent):
                raise Problem("has a key that is not a plain name.", *path, line=line)
            key = event.value
            self._grow(1, len(path), path, line)
            if key in own:
                message = f"is given twice, first on line {self._lines[(*path, key)]}. Keep one."
                raise Problem(message, *path, key, line=line)
            self._lines[(*path, key)] = line
            value = self._value(next(self._events), (*path, key))
            if key == "<<" and not event.style:
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise Problem("can merge only mappings with <<.", *path, line=line)
                    merged |= {name: item for name, item in source.items() if name not in merged}
            elif value is None and re.fullmatch(r"[\d.]+", key):
                message = f"has a comma before {key}. Write decimals with a point, and lists in []."
                raise Problem(message, *path, *list(own)[-1:], line=line)
            elif value is None and ":" in key and not event.style:
                raise Problem(f"needs a space after the colon in {key}.", *path, line=line)
            elif len(path) > 1 and not event.style and re.fullmatch(r"-?[\d.]+", key):
                raise Problem(number_as_key(key).message, *path, line=line)
            else:
                own[key] = value
        return merged | own

    def _split_number(self, event: Any, path: KeyPath) -> Problem | None:
        """A problem if this looks like the 024 of 1,024, which YAML has cut at the comma."""
        if not isinstance(event, events.ScalarEvent) or not re.fullmatch(r"\d{3}", event.value):
            return None
        start = event.start_mark.index
        before = re.search(r"(?<![\w.])\d{1,3},$", self._text[max(start - 5, 0) : start])
        if event.style or not before:
            return None
        groups = re.match(r"\d{3}(,\d{3}\b)*", self._text[start : start + 40])
        problem = ambiguous_grouping(before[0] + (groups[0] if groups else ""))
        return Problem(problem.message, *path, line=_line(event))


def _syntax_problem(error: YAMLError, text: str) -> Problem:
    if not isinstance(error, MarkedYAMLError) or error.problem_mark is None:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        return Problem("has a control character. Is this a text file?", line=line)
    line = error.problem_mark.line + 1
    for number, content in enumerate(text.split("\n"), 1):
        if abs(number - line) <= 1 and "\t" in content.partition("#")[0]:
            return Problem("has a tab. YAML takes only spaces there.", line=number)
    cause = error.problem
    if error.context and error.context_mark:
        cause = f"{cause}, {error.context} that starts on line {error.context_mark.line + 1}"
    return Problem(f"is not valid YAML: {cause}.", line=line)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _fold(path: KeyPath) -> KeyPath:
    return tuple(part.lower().replace("-", "_") if isinstance(part, str) else part for part in path)
