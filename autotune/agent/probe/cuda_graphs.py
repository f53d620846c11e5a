"""Counts the work in a CUDA graph: not as it is captured, when nothing runs, but at each replay.

A replay runs no Python, so the probe's bookings are kept from the capture, and repeated.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from . import state

_bookings: weakref.WeakKeyDictionary[Any, list[Callable[[], None]]] = weakref.WeakKeyDictionary()


def attach(graph_class: Any) -> None:
    begin, end, replay = graph_class.capture_begin, graph_class.capture_end, graph_class.replay

    @functools.wraps(begin)
    def capture_begin(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = begin(self, *arguments, **keywords)
        state.thread.captured = _bookings[self] = []
        return result

    @functools.wraps(end)
    def capture_end(self: Any, *arguments: Any, **keywords: Any) -> Any:
        state.thread.captured = None
        return end(self, *arguments, **keywords)

    @functools.wraps(replay)
    def watched_replay(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = replay(self, *arguments, **keywords)
        if state.working and not state.thread.inside_env:
            try:
                for book in _bookings.get(self, ()):
                    book()
            except Exception as error:
                state.give_up(error)
        return result

    graph_class.capture_begin, graph_class.capture_end = capture_begin, capture_end
    graph_class.replay = watched_replay
