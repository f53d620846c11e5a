"""A copy of the user's YAML or JSON config, with some values set as an editor would set them.

Only the text of those values changes, so the script reads all else as it always has, whatever its
parser. As after an edit by hand, the aliases of a changed value change with it. A key that is
reached through an alias or a merge key gets a value of its own, and its source keeps the old one.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from autotune.errors import ConfigError, suggest
from autotune.launch.config_tree import Node, documents
from autotune.records.portable_yaml import flow_text, quoted_text

_STANDARD = "tag:yaml.org,2002:"
_TAG_TAKES: dict[str, tuple[type, ...]] = {
    "str": (str, int, float, bool),
    "float": (int, float),
    "int": (int,),
    "bool": (bool,),
    "null": (),
    "seq": (list,),
    "map": (dict,),
}

_Path = tuple[str, ...]
_Changes = dict[_Path, Any]


def patched(name: str, text: str, changes: Mapping[str, Any]) -> str:
    """``changes`` maps dotted keys to values. An error's path is relative to ``config_file``."""
    if changes and not is_patchable(name):
        raise ConfigError(f"names {name}, but only YAML and JSON can be patched.", "path")
    if not changes:
        return text
    is_json = is_json_file(name, text)
    roots = documents(text, is_json)
    by_root: dict[Node, _Changes] = {root: {} for root in roots}
    for dotted, value in changes.items():
        root, path = _locate(roots, dotted, name)
        if other := next((p for p in by_root[root] if p[: len(path)] == path[: len(p)]), None):
            raise ConfigError(f"overlaps with {'.'.join(other)}. Keep one.", "set", dotted)
        by_root[root][path] = value
    editor = _Editor(text, is_json)
    for root, root_changes in by_root.items():
        editor.plan(root, root_changes)
    editor.refuse_lost_anchors(roots)
    return editor.result()


def is_patchable(name: str) -> bool:
    return not name.lower().endswith((".toml", ".ini", ".gin", ".py", ".xml"))


def is_json_file(name: str, text: str) -> bool:
    if name.lower().endswith(".json"):
        return True
    try:
        return isinstance(json.loads(text, parse_int=str), dict)
    except (ValueError, RecursionError):
        return False


def _direct_entries(node: Node) -> dict[str, Node]:
    """Of two equal keys the last counts, as it does for PyYAML and for json."""
    if node.kind == "sequence":
        return {str(index): item for index, item in enumerate(node.children)}
    return {key.resolved.text: value for key, value in node.pairs if not key.is_merge_key}


def _entries(node: Node, parents: tuple[Node, ...] = ()) -> dict[str, Node]:
    node = node.resolved
    merged: dict[str, Node] = {}
    for key, value in node.pairs if node.kind == "mapping" and node not in parents else ():
        if key.is_merge_key:
            for source in value.resolved.children if value.resolved.kind == "sequence" else [value]:
                merged = _entries(source, (*parents, node)) | merged
    return merged | _direct_entries(node)


def _locate(roots: list[Node], dotted: str, name: str) -> tuple[Node, _Path]:
    """The key must exist, since most trainers ignore one that is misspelt."""
    hints: list[str] = []

    def find(node: Node, rest: str) -> _Path | None:
        entries = _entries(node)
        if rest in entries:
            return (rest,)
        for key, child in entries.items():
            if rest.startswith(f"{key}.") and (below := find(child, rest[len(key) + 1 :])):
                return (key, *below)
        hints.append(suggest(rest.partition(".")[0], entries))
        return None

    found = [(root, path) for root in roots if (path := find(root, dotted))]
    if not found:
        raise ConfigError(f"is not in {name}. {''.join(hints[:1])}".strip(), "set", dotted)
    if len(found) > 1:
        raise ConfigError(f"is in {len(found)} documents of {name}. Keep one.", "set", dotted)
    return found[0]


def _below(changes: _Changes, key: str) -> _Changes:
    return {path[1:]: value for path, value in changes.items() if path[0] == key}


@dataclass
class _Editor:
    text: str
    is_json: bool
    # By the node that is replaced: its key, if it has one, and the changes at or below it.
    _replaced: dict[Node, tuple[Node | None, _Changes]] = field(default_factory=dict)
    _overridden: dict[Node, _Changes] = field(default_factory=dict)  # merged keys, by mapping

    def plan(self, node: Node, changes: _Changes, key: Node | None = None) -> None:
        if () in changes or node.kind == "alias":
            self._replaced[node] = key, changes
            return
        direct = _direct_entries(node)
        keys = {value: key for key, value in node.pairs} if node.kind == "mapping" else {}
        for name in dict.fromkeys(path[0] for path in changes):
            if name in direct:
                self.plan(direct[name], _below(changes, name), keys.get(direct[name]))
        if merged := {path: value for path, value in changes.items() if path[0] not in direct}:
            self._overridden[node] = merged

    def refuse_lost_anchors(self, roots: list[Node]) -> None:
        gone = {below for node in self._replaced for below in node.walk() if below is not node}
        for node in (node for root in roots for node in root.walk()):
            if node.target in gone and node not in gone and node not in self._replaced:
                message = f"replaces the value that holds &{node.resolved.anchor}, which is in use."
                raise ConfigError(f"{message} Set the keys inside it one by one.", "set")

    def result(self) -> str:
        edits = [self._replacement(node, *planned) for node, planned in self._replaced.items()]
        edits += [self._override(node, merged) for node, merged in self._overridden.items()]
        text = self.text
        # Where two edits meet, that of the inner mapping comes first in the text.
        for start, end, _, new in sorted(edits, reverse=True):
            text = text[:start] + new + text[end:]
        return text

    def _replacement(
        self, node: Node, key: Node | None, changes: _Changes
    ) -> tuple[int, int, int, str]:
        if self.is_json:
            return node.start, node.end, 0, json.dumps(changes[()])
        new = (f"&{node.anchor} " if node.anchor else "") + self._flow(node, changes)
        colon = key and re.compile(r"[ \t]*:").match(self.text, key.end)
        if colon and (node.start == node.end or "\n" in self.text[colon.end() : node.start]):
            return colon.end(), node.end, 0, f" {new}"
        return node.start, node.end, 0, f" {new}" if node.start == node.end else new

    def _override(self, node: Node, changes: _Changes) -> tuple[int, int, int, str]:
        key, value = next(pair for pair in node.pairs if pair[0].is_merge_key)
        line = self.text[: key.start].rpartition("\n")[2]
        newline = "\r\n" if "\r\n" in self.text else "\n"
        separator = newline + " " * len(line) if node.is_plain else ", "
        new = "".join(separator + entry for entry in self._merged_entries(node, changes))
        return value.end, value.end, -len(line), new

    def _merged_entries(self, node: Node, changes: _Changes) -> list[str]:
        direct, entries = _direct_entries(node), _entries(node)
        return [
            f"{name if re.fullmatch(r'[0-9]+', name) else flow_text(name)}: "
            + self._flow(entries[name], _below(changes, name))
            for name in dict.fromkeys(path[0] for path in changes)
            if name not in direct
        ]

    def _flow(self, node: Node, changes: _Changes) -> str:
        """A copy of the node on one line, with these changes and those made to the node itself."""
        if () not in changes and node in self._replaced:
            planned = self._replaced[node][1]
            if () in planned and changes and planned is not changes:
                raise ConfigError(
                    "sets a value, and also a key in an alias of it. Keep one.", "set"
                )
            changes = planned | changes
        if () in changes:
            return _tag(node, changes[()]) + flow_text(changes[()])
        if node.target:
            return self._flow(node.target, changes) if changes else f"*{node.target.anchor}"
        if node.kind == "scalar":
            is_safe = node.is_plain and not re.search(r"[,\[\]{}\n?]", node.text)
            return _tag(node) + ((node.text or "null") if is_safe else quoted_text(node.text))
        if node.kind == "sequence":
            items = (self._flow(v, _below(changes, n)) for n, v in _direct_entries(node).items())
            return f"{_tag(node)}[{', '.join(items)}]"
        entries = [
            f"{self._flow(key, {})}: {self._flow(value, _below(changes, key.resolved.text))}"
            for key, value in node.pairs
        ]
        entries += self._merged_entries(node, self._overridden.get(node, {}) | changes)
        return f"{_tag(node)}{{{', '.join(entries)}}}"


def _tag(node: Node, *new: Any) -> str:
    """The node's tag, unless the ``new`` value cannot have it."""
    if not node.tag:
        return ""
    name = node.tag.removeprefix(_STANDARD)
    kinds = {"scalar": _TAG_TAKES["str"], "sequence": (list,), "mapping": (dict,)}
    takes = _TAG_TAKES.get(name, kinds[node.kind])
    if not all(isinstance(v, takes) and (bool in takes or type(v) is not bool) for v in new):
        return ""
    if name != node.tag:
        return f"!!{name} "
    return f"{name} " if name.startswith("!") else f"!<{name}> "
