"""Parses a YAML or JSON config into nodes that know their place in its text."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from autotune.errors import ConfigError

_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[\[\]{}]|[^\s,:\[\]{}]+')


@dataclass(eq=False)
class Node:
    kind: Literal["scalar", "sequence", "mapping", "alias"]
    start: int  # with its anchor and tag
    end: int
    text: str = ""  # of a scalar
    is_plain: bool = False  # a scalar without quotes, or a collection without brackets
    anchor: str | None = None
    tag: str | None = None
    children: list["Node"] = field(default_factory=list)  # of a mapping: key, value, key, value
    target: "Node | None" = None  # of an alias

    @property
    def resolved(self) -> "Node":
        return self.target or self

    @property
    def pairs(self) -> list[tuple["Node", "Node"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True))

    @property
    def is_merge_key(self) -> bool:
        return self.text == "<<" and self.is_plain

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


@lru_cache(maxsize=4)
def documents(text: str, is_json: bool) -> list[Node]:
    """No tag is constructed, so a file may have any that its own script knows."""
    try:
        if is_json:
            json.loads(text, parse_int=str)
            tokens = _JSON_TOKEN.finditer(text)
            return [_json_node(next(tokens), tokens)]
        stream = iter(YAML(typ="safe", pure=True).parse(text))
        starts = (event for event in stream if isinstance(event, events.DocumentStartEvent))
        return [_yaml_node(next(stream), stream, {}, text) for _ in starts]
    except (ValueError, YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())[:200]
        if isinstance(error, YAMLError) and (mark := getattr(error, "problem_mark", None)):
            cause = f"{getattr(error, 'problem', '')}, on line {mark.line + 1}."
        if "\N{NO-BREAK SPACE}" in text:
            cause = (
                f"{cause.rstrip('.')}. It has a no-break space, which does not count as a space."
            )
        raise ConfigError(f"names a file that is not valid YAML or JSON: {cause}", "path") from None


def _json_node(token: re.Match[str], tokens: Iterator[re.Match[str]]) -> Node:
    if token[0] not in "[{":
        text = json.loads(token[0]) if token[0].startswith('"') else token[0]
        return Node("scalar", *token.span(), text)
    node = Node("mapping" if token[0] == "{" else "sequence", *token.span())
    while (token := next(tokens))[0] not in "]}":
        node.children.append(_json_node(token, tokens))
    node.end = token.end()
    return node


def _yaml_node(event: Any, stream: Iterator[Any], anchors: dict[str, Node], text: str) -> Node:
    start, end = event.start_mark.index, event.end_mark.index
    if isinstance(event, events.AliasEvent):
        if event.anchor not in anchors:
            raise ValueError(f"*{event.anchor} has no anchor before it.")
        return Node("alias", start, end, target=anchors[event.anchor])
    node = Node("scalar", start, end, anchor=event.anchor, tag=event.tag)
    if event.anchor:
        anchors[event.anchor] = node
    if isinstance(event, events.ScalarEvent):
        node.text, node.is_plain = event.value, not event.style
        node.end = start + len(text[start:end].rstrip())  # a block takes in the blank lines below
        return node
    node.kind = "mapping" if isinstance(event, events.MappingStartEvent) else "sequence"
    node.is_plain = not event.flow_style
    while not isinstance(event := next(stream), events.CollectionEndEvent):
        child = _yaml_node(event, stream, anchors, text)
        if child.start == child.end and node.kind == "mapping" and len(node.children) % 2:
            key_end = node.children[-1].end  # the parser puts a missing value at the next token
            colon = re.compile(r"[ \t]*:?").match(text, key_end)
            child.start = child.end = colon.end() if colon else key_end
        node.children.append(child)
    node.end = node.children[-1].end if node.is_plain else event.end_mark.index
    return node
