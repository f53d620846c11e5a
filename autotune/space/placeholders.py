"""Text with ``{name}`` in it. ``{{`` and ``}}`` are literal braces."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from autotune.errors import suggest
from autotune.space.problem import Problem, shown

_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")


def names_in(text: str, known: Collection[str]) -> set[str]:
    """Raises Problem for a stray brace or an unknown name."""
    names = set()
    for match in _TOKEN.finditer(text):
        if match[0] in ("{", "}"):
            raise Problem(f"has a stray brace in {shown(text)}. Write a literal one twice.")
        if (name := match[1]) is not None:
            if name not in known:
                raise Problem(
                    f"has the unknown placeholder {{{name}}}. {suggest(name, known)} "
                    "Write a literal brace twice."
                )
            names.add(name)
    return names


def fill(text: str, values: Mapping[str, Any]) -> str:
    return _TOKEN.sub(lambda m: m[0][0] if m[1] is None else _spelled(values[m[1]]), text)


def fill_value(template: Any, values: Mapping[str, Any]) -> Any:
    """A placeholder that stands alone keeps its value's type."""
    if not isinstance(template, str):
        return template
    alone = _TOKEN.fullmatch(template)
    return values[alone[1]] if alone and alone[1] is not None else fill(template, values)


def _spelled(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
