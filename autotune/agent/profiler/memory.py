"""Finds the containers that hold a process's memory, by the names that the script has for them.

It follows variables and attributes, and evaluates no property.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from types import FunctionType, ModuleType
from typing import Any

from . import sizes, stacks

_MOST_SEC, _MOST_DEPTH, _MOST_HOLDERS = 1.0, 6, 12
_FEW_ITEMS = 32  # a container with no more is searched, and a larger one is weighed
_LEAST_BYTES = 2**16
REVERB_TABLE = "Reverb table"
USUAL_ITEMS, _TIMED_READS = 1_000_000, 64
_CAPACITY = re.compile(r"_*(capacity|maxlen|maxsize|(max|buffer|memory|mem)_?(size|len|length))")
# Names such as max_steps are left out, since they often limit an episode.
_TOTAL_STEPS = re.compile(
    r"_*(total\w*|\w*(train|training|env|time)_?)?steps|\w*(total|num|max)_?frames", re.IGNORECASE
)


@dataclass
class Holder:
    name: str  # as in agent.memory.items
    kind: str  # the name of its type
    bytes: int  # in RAM now
    items: int | None = None  # None for arrays that were allocated whole
    capacity: int | None = None  # in items
    reserved_bytes: int = 0  # of arrays, with the pages that are not yet written
    keeps_graphs: bool = False  # it has tensors that autograd still tracks
    keeps_views: bool = False  # it has small slices, which keep far larger arrays alive
    item_fields: int = 0  # the length of an item that is a tuple
    made_at: tuple[str, int] | None = None  # the file and line, for one that no variable names
    index_sec: float | None = None  # for a growing deque: to read a random item, once it is full


@dataclass
class Census:
    holders: dict[str, Holder] = field(default_factory=dict)
    # The variables whose names suggest that they hold the length of the run.
    lengths: dict[str, int] = field(default_factory=dict)


# Adapters add a function for each container that lies in a library's own memory. Its bytes are 0.
outside_python: list[Callable[[], Holder]] = []


def census() -> Census:
    found, deadline = Census(), time.monotonic() + _MOST_SEC
    for describe in outside_python:
        with contextlib.suppress(Exception):  # another version may not say how full it is
            holder = describe()
            found.holders[holder.name] = holder
    queue = deque((name, value, 0, "", None) for name, value in _variables())
    seen: dict[int, Any] = {}
    while queue and time.monotonic() < deadline:
        name, value, depth, owner_name, owner = queue.popleft()
        if type(value) in (int, float):
            if depth < 2 and _TOTAL_STEPS.fullmatch(name.rpartition(".")[2]) and 0 < value < 1e15:
                found.lengths.setdefault(name, int(value))
        elif id(value) not in seen and not issubclass(
            type(value), (type, ModuleType, FunctionType)
        ):
            seen[id(value)] = value
            with contextlib.suppress(Exception):  # the trainer goes on changing it meanwhile
                if not _weigh(found, name, value, owner_name, owner) and depth < _MOST_DEPTH:
                    queue.extend((*part, depth + 1, name, value) for part in _parts(name, value))
    return found


def compared(before: Census, after: Census) -> dict[str, Any]:
    """The largest holders, those that have grown first."""
    holders = []
    for name, now in after.holders.items():
        then = before.holders.get(name, now)
        has_grown = now.bytes > then.bytes if now.items is None else now.items > (then.items or 0)
        if has_grown and now.kind == "deque" and now.bytes >= _LEAST_BYTES:
            now.index_sec = _index_sec(now.capacity or USUAL_ITEMS)
        if max(now.bytes, now.reserved_bytes) >= _LEAST_BYTES or now.kind == REVERB_TABLE:
            holders.append({**asdict(now), "has_grown": has_grown})
    holders.sort(
        key=lambda holder: (holder["has_grown"], max(holder["bytes"], holder["reserved_bytes"]))
    )
    lengths = dict(before.lengths.items() & after.lengths.items())  # the others are counters
    return {"holders": holders[::-1][:_MOST_HOLDERS], "lengths": lengths}


@functools.lru_cache(maxsize=None)
def _index_sec(items: int) -> float:
    """The mean time to index a deque of this length, scaled from a timing of a scratch deque."""
    timed = deque(itertools.repeat(None, min(items, USUAL_ITEMS)))
    start = time.thread_time()
    for part in range(_TIMED_READS):
        timed[len(timed) * part // _TIMED_READS]
    return (time.thread_time() - start) / _TIMED_READS * items / len(timed)


def _variables() -> Iterator[tuple[str, Any]]:
    """Yields variables, the user's first, so that an object is found under the user's name."""
    frames = []
    for thread, innermost in sys._current_frames().items():
        frame = innermost if thread != threading.get_ident() else None
        while frame is not None:
            frames.append(frame)
            frame = frame.f_back
    frames.reverse()
    user_frames = [frame for frame in frames if stacks.is_own(frame.f_code.co_filename)]
    scopes = [frame.f_locals for frame in user_frames] + [frame.f_globals for frame in user_frames]
    for module in list(sys.modules.values()):
        names = sizes.attributes(module)
        if isinstance(names.get("__file__"), str) and stacks.is_own(names["__file__"]):
            scopes.append(names)
    scopes += [frame.f_locals for frame in frames if frame not in user_frames]
    for scope in scopes:
        yield from ((name, value) for name, value in dict(scope).items() if name[:2] != "__")


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if issubclass(type(value), dict):
        yield from ((f"{name}[{_key(key)}]", part) for key, part in list(dict.items(value)))
    elif type(value) in (list, tuple, deque):
        yield from ((f"{name}[{index}]", part) for index, part in enumerate(list(value)))
    yield from ((f"{name}.{key}", part) for key, part in sizes.attributes(value).items())


def _key(key: Any) -> str:
    is_plain = type(key) is int or (type(key) is str and len(key) < 40)
    return repr(key) if is_plain else "..."


def _weigh(found: Census, name: str, value: Any, owner_name: str, owner: Any) -> bool:
    """Returns False for an object whose parts must be looked at instead."""
    kind = type(value).__name__
    if issubclass(type(value), sizes.CONTAINERS) and len(value) > _FEW_ITEMS:
        capacity = value.maxlen if isinstance(value, deque) else _capacity(owner)
        facts = sizes.of_container(value)
        found.holders[name] = Holder(name, kind, items=len(value), capacity=capacity, **facts)
        return True
    if (array := sizes.of_array(value)) is None:
        return False
    if (nodes := sizes.graph_nodes(value, sizes.LONG_GRAPH**2)) > sizes.LONG_GRAPH:
        found.holders[name] = Holder(name, kind, nodes * sizes.NODE_BYTES, nodes, keeps_graphs=True)
        return True
    if owner is not None:  # the arrays of one buffer count together
        name, kind = owner_name, type(owner).__name__
    holder = found.holders.setdefault(name, Holder(name, kind, 0, capacity=_capacity(owner)))
    holder.bytes += sizes.resident_bytes(*array)
    holder.reserved_bytes += array[1]
    return True


def _capacity(owner: Any) -> int | None:
    for name, value in sizes.attributes(owner).items():
        if type(value) in (int, float) and _CAPACITY.fullmatch(name) and 0 < value < 1e15:
            return int(value)
    return None
