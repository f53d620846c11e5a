"""Takes the secrets out of a config file's text, and puts them back.

They are found in the parsed values, so it makes no difference how the file spells them. The text
that is left is as valid as the original, with a marker in each value that was or held a secret.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Protocol

from autotune.errors import ConfigError
from autotune.launch.config_file import is_json_file, is_patchable
from autotune.launch.config_tree import Node, documents
from autotune.launch.secret_forms import MARKER, may_be_secret, names_a_secret, secrets_in
from autotune.launch.secrets import NUMBER_SUFFIX
from autotune.records.portable_yaml import quoted_text
from autotune.records.text import spliced

# The anchor and the tag before a value.
_PROPERTIES = re.compile(r"(?:[&!]\S*\s+(?:#.*\s+)*)*")
_COMMENT = re.compile(r"(?<!\S)#+([^\r\n]*)")
_HIDDEN_COMMENT = "<secret>"  # no marker, since no trainer needs its value

_Edit = tuple[int, int, str]


class Finder(Protocol):
    """Each method returns its text with markers in place of the secrets."""

    def value(self, name: str, text: str, is_number: bool = False) -> str: ...

    def text(self, text: str, is_prose: bool = False) -> str: ...


def hidden_config(file_name: str, text: str, finder: Finder) -> str:
    if not (roots := _parsed(file_name, text)):
        return finder.text(text, is_prose=True)
    is_json, names = is_json_file(file_name, text), _scalar_names(roots)
    edits, secret_nodes = [], []
    keys = {key for root in roots for node in root.walk() for key, _ in _pairs(node)}
    for node, name in names.items():
        if node in keys and not any(secrets_in(node.text)):
            continue  # a key that happens to equal a secret must still be found by `set`
        start = _value_start(node, text)
        is_number = is_json and text[start] != '"'
        if (hidden := finder.value(name, node.text, is_number)) != node.text:
            edits.append((start, node.end, _spelled(hidden, node, is_json)))
        if may_be_secret(name) and MARKER.search(hidden):
            secret_nodes.append(node)
    if not is_json:
        edits += _hidden_comments(text, list(names), secret_nodes, finder)
    return spliced(text, edits)


def revealed_config(file_name: str, text: str, reveal: Callable[[str], str]) -> str:
    """For where the original text is gone. ``reveal`` replaces the markers in one value."""
    if not (roots := _parsed(file_name, text)):
        return str(reveal(text))
    is_json, edits = is_json_file(file_name, text), []
    for node in _scalar_names(roots):
        if (value := str(reveal(node.text))) != node.text:
            is_number = is_json and node.text.endswith(f"{NUMBER_SUFFIX}>")
            spelled = value if is_number else _spelled(value, node, is_json)
            edits.append((_value_start(node, text), node.end, spelled))
    return spliced(text, edits)


def needed_secrets(file_name: str, text: str) -> list[str]:
    """The names of the markers in its values."""
    roots = _parsed(file_name, text) if MARKER.search(text) else []
    values = [node.text for node in _scalar_names(roots)] if roots else [text]
    return [name for value in values for name in MARKER.findall(value)]


def _parsed(file_name: str, text: str) -> list[Node]:
    """Empty for a file that is neither YAML nor JSON, which is passed on as plain text."""
    try:
        roots = documents(text, is_json_file(file_name, text)) if is_patchable(file_name) else []
    except ConfigError:
        return []
    return roots if any(root.children for root in roots) else []


def _scalar_names(roots: list[Node]) -> dict[Node, str]:
    """Each scalar, in the order of the text, with the most telling name that it stands under."""
    names = {node: "" for root in roots for node in root.walk() if node.kind == "scalar"}
    pending, seen = [(root, "") for root in roots], set()
    while pending:
        node, name = pending.pop()
        if (node := node.resolved, name) in seen:
            continue
        seen.add((node, name))
        if node.kind == "scalar":
            names[node] = _more_telling(names[node], name)
        for child, label in _labelled_children(node):
            # Under `key` or `auth` there may be anything, so only a list passes such a name on.
            is_inherited = names_a_secret(name) or not label
            pending.append((child, _more_telling(label, name if is_inherited else "")))
    return names


def _pairs(node: Node) -> list[tuple[Node, Node]]:
    return node.pairs if node.kind == "mapping" else []


def _labelled_children(node: Node) -> Iterator[tuple[Node, str]]:
    if node.kind == "mapping":
        entries = {key.resolved.text: value.resolved.text for key, value in node.pairs}
        for key, value in node.pairs:
            label = key.resolved.text
            # As in {name: API_KEY, value: ...}
            yield value, entries.get("name", label) if label == "value" else label
    else:
        for before, item in zip([None, *node.children], node.children, strict=False):
            is_flag = before and before.text.startswith("-") and not item.text.startswith("--")
            yield item, before.text if before and is_flag else ""


def _more_telling(first: str, second: str) -> str:
    return max(first, second, key=lambda name: (names_a_secret(name), may_be_secret(name)))


def _value_start(node: Node, text: str) -> int:
    properties = _PROPERTIES.match(text, node.start, node.end)
    return properties.end() if properties else node.start


def _spelled(value: str, node: Node, is_json: bool) -> str:
    """A value that had no quotes gets none if it can do without, so that a number stays one."""
    if is_json:
        return json.dumps(value)
    is_safe = re.fullmatch(r"[-+]?\w[\w.+/=-]*", MARKER.sub("x", value))
    return value if node.is_plain and is_safe else quoted_text(value)


def _hidden_comments(
    text: str, scalars: list[Node], secret_nodes: list[Node], finder: Finder
) -> Iterator[_Edit]:
    """A comment may hold a whole setting, or stand beside a secret and hold the one before it."""
    starts, ends = [0, *(node.end for node in scalars)], [_value_start(n, text) for n in scalars]
    gaps = zip(starts, [*ends, len(text)], strict=True)
    comments = [match for start, end in gaps for match in _COMMENT.finditer(text, start, end)]
    # The comments alone, at their own indices, read as the settings that they once were.
    uncommented = spliced(
        re.sub(r"[^\s]", "\0", text),
        [(*comment.span(), comment[1].rjust(len(comment[0]))) for comment in comments],
    )
    spans = [(start, end) for _, start, end in secrets_in(uncommented, is_prose=True)]
    rest_of_entry = re.compile(r".*(?:\n[ \t]*#[ \t]*- .*)*")
    for end_before, node in zip(starts, scalars, strict=False):
        if node in secret_nodes and (rest := rest_of_entry.match(text, node.end)):
            spans.append((end_before, rest.end()))
    for comment in comments:
        start, end = comment.span(1)
        is_secret = any(first < end and start < last for first, last in spans)
        if is_secret or finder.text(comment[1]) != comment[1]:
            yield start, end, f" {_HIDDEN_COMMENT}"
