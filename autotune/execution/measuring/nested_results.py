"""Removes evaluation's figures from a printed result in which they repeat training's keys."""

import re

# Ray puts the name of a worker before each line that the worker prints.
_WORKER_PREFIX = re.compile(r"^\([^()]*pid=[^()]*\) ")
_BRACES = re.compile(r"[{}]")
# A dict that is still open after this many lines was cut short, and must not hide all that follows.
_MAX_DICT_LINES = 5_000


class EvaluationFilter:
    """Knows a dict as Python or JSON prints it, a block of YAML, and keys joined by slashes."""

    def __init__(self, key: str) -> None:
        key = re.escape(key)
        self._dict = re.compile(rf"(?<!\w){key}['\"]?\s*[:=]\s*(?:[\w.]+\([^{{}}]*)?\{{")
        self._block = re.compile(rf"(\s*){key}:\s*$")
        # A path such as evaluation/a/b, or a script's own label such as "eval a:", and its value.
        self._entry = re.compile(
            rf"(?<![a-z])(?:{key}|eval)[/.:_\]]?[ /.]?[\w/.]+['\"]?[\s:=|\u2502]+[^\s,|\u2502]+",
            re.IGNORECASE,
        )
        self._depth = self._dict_lines = 0  # inside the dict
        self._indent: int | None = None  # of the block's key

    def apply(self, line: str) -> str:
        """The rest of the next line, or of the next part of a very long one."""
        if self._indent is not None:
            text = _WORKER_PREFIX.sub("", line)
            if len(text) - len(text.lstrip()) > self._indent:
                return ""
            self._indent = None
        if self._depth:
            line = self._after_dict(line)
        if "eval" not in line.lower():
            return line
        if block := self._block.match(_WORKER_PREFIX.sub("", line)):
            self._indent = len(block[1])
            return ""
        while start := self._dict.search(line):
            self._depth, self._dict_lines = 1, 0
            line = f"{line[: start.start()]}, {self._after_dict(line[start.end() :])}"
        return self._entry.sub("", line)

    def _after_dict(self, text: str) -> str:
        for brace in _BRACES.finditer(text):
            self._depth += 1 if brace[0] == "{" else -1
            if not self._depth:
                return text[brace.end() :]
        self._dict_lines += 1
        if self._dict_lines > _MAX_DICT_LINES:
            self._depth = 0
        return ""
