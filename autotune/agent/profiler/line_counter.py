"""Counts and times the user's own lines in one thread, and counts the calls of every function.

Tracing halves a trainer's speed, so it runs only after the rate has been measured.
"""

from __future__ import annotations

import sys
from collections import Counter
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from . import stacks


class _Line:
    def __init__(self, frame: FrameType) -> None:
        self.stack = stacks.read(frame)
        self.runs, self.own_sec = 0, 0.0  # without the Python functions that it calls
        self.followers: set[_Line] = set()


class LineCounter:
    def __init__(self) -> None:
        self._lines: dict[tuple[CodeType, int], _Line] = {}
        self._calls: Counter[CodeType] = Counter()
        self._latest: _Line | None = None
        self._running: _Line | None = None
        self._since = 0.0
        self._is_over = False

    def start(self, frame: FrameType | None) -> None:
        if sys.gettrace():  # a debugger's, or coverage's
            return
        while frame is not None:
            if stacks.is_own(frame.f_code.co_filename):
                frame.f_trace = self._on_own_event
            frame = frame.f_back
        sys.settrace(self._on_call)

    def stop(self) -> None:
        """Any thread may call it."""
        self._is_over = True

    def result(self, tables: stacks.Tables) -> dict[str, Any]:
        lines = list(self._lines.values())
        index = {line: number for number, line in enumerate(lines)}
        return {
            "lines": [
                [
                    *(tables.number(line.stack), line.runs, line.own_sec),
                    [index[other] for other in list(line.followers) if other in index],
                ]
                for line in lines
            ],
            "calls": [
                [stacks.path_of(code), getattr(code, "co_qualname", code.co_name), n]
                for code, n in list(self._calls.items())
            ],
        }

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        caller, self._running = self._running, None
        if caller is not None:
            caller.own_sec += perf_counter() - self._since
        if self._is_over:
            sys.settrace(None)
            return None
        self._calls[frame.f_code] += 1
        if stacks.is_own(frame.f_code.co_filename):
            return self._on_own_event
        if caller is None:
            return None
        frame.f_trace_lines = False
        return self._on_library_event

    def _on_library_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return":
            self._resume(frame.f_back)
        return self._on_library_event

    def _on_own_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._running is not None:
            self._running.own_sec += perf_counter() - self._since
        if event == "line":
            key = frame.f_code, frame.f_lineno
            line = self._lines.get(key) or self._lines.setdefault(key, _Line(frame))
            line.runs += 1
            if self._latest is not None:
                self._latest.followers.add(line)
            self._latest = self._running = line
            self._since = perf_counter()
        else:
            self._resume(frame.f_back if event == "return" else frame)
        return self._on_own_event

    def _resume(self, frame: FrameType | None) -> None:
        self._running = self._lines.get((frame.f_code, frame.f_lineno)) if frame else None
        self._since = perf_counter()
