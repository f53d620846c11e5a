"""Estimates the RAM that objects take, with numpy's arrays and torch's tensors and graphs."""

from __future__ import annotations

import ctypes
import mmap
import sys
from collections import deque
from typing import Any

CONTAINERS = (list, deque, dict, set, tuple)
LONG_GRAPH = 1000  # nodes; a loss has fewer, and a sum of many losses has more
NODE_BYTES, _TENSOR_BYTES = 600, 400  # what torch's C++ objects take, roughly
_SAMPLED_RUNS, _RUN_ITEMS, _MOST_DEPTH = 8, 8, 4
_VIEW_FACTOR = 10
_LAZY_BYTES = 2**22  # a smaller array is taken to be in RAM as a whole


def attributes(value: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def of_array(value: Any) -> tuple[int, int] | None:
    """The address and the bytes of the memory that an array or a CPU tensor keeps alive."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy and issubclass(type(value), numpy.ndarray):
        whole = value.base if isinstance(value.base, numpy.ndarray) else value
        return whole.__array_interface__["data"][0], whole.nbytes
    if torch and issubclass(type(value), torch.Tensor):
        storage = value.untyped_storage()
        return (storage.data_ptr(), storage.nbytes()) if value.device.type == "cpu" else (0, 0)
    return None


def resident_bytes(address: int, size: int) -> int:
    """A zeroed array takes RAM only where it has been written."""
    if size < _LAZY_BYTES:
        return size
    start = address - address % mmap.PAGESIZE
    pages = ctypes.create_string_buffer((size + address - start) // mmap.PAGESIZE + 1)
    length = ctypes.c_size_t(size + address - start)
    if ctypes.CDLL(None).mincore(ctypes.c_void_p(start), length, pages):
        return size
    return min((len(pages) - pages.raw.count(0)) * mmap.PAGESIZE, size)


def graph_nodes(value: Any, most: int) -> int:
    """The nodes of the autograd graph behind a tensor, up to ``most``."""
    root = getattr(value, "grad_fn", None)
    seen: set[Any] = {root}
    waiting: list[Any] = [root]
    while root is not None and waiting and len(seen) < min(most, 50 * LONG_GRAPH):
        following = {node for node, _ in waiting.pop().next_functions} - seen - {None}
        seen |= following
        waiting += following
    return 0 if root is None else len(seen)


def of_container(container: Any) -> dict[str, Any]:
    """Its bytes and what its items are like, as the fields of a ``Holder``.

    It weighs some runs of neighbouring items, since those may share arrays, as transitions do.
    """
    items = list(dict.values(container) if isinstance(container, dict) else container)
    scale = _Scale()
    starts = range(0, len(items), max(len(items) // _SAMPLED_RUNS, _RUN_ITEMS))
    sampled = [item for start in starts for item in items[start : start + _RUN_ITEMS]]
    each = sum(scale.weigh(item) for item in sampled) / len(sampled)
    fields = len(items[0]) if isinstance(items[0], tuple) else 0
    return {
        "bytes": sys.getsizeof(container) + round(each * len(items)),
        "keeps_graphs": scale.has_graphs,
        "keeps_views": 0 < _VIEW_FACTOR * scale.seen_bytes < scale.kept_bytes,
        "item_fields": fields,
    }


class _Scale:
    """Counts each object, and each array's memory, only once."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self.has_graphs = False
        self.seen_bytes = self.kept_bytes = 0  # through the arrays, and in all behind them

    def weigh(self, value: Any, depth: int = 0) -> float:
        if id(value) in self._seen or depth > _MOST_DEPTH or callable(value):
            return 0
        self._seen.add(id(value))
        if (array := of_array(value)) is not None:
            address, size = array
            size = 0 if address in self._seen else size
            self._seen.add(address)
            self.seen_bytes += getattr(value, "nbytes", size)
            self.kept_bytes += size
            nodes = graph_nodes(value, LONG_GRAPH)
            self.has_graphs = self.has_graphs or nodes > 0
            overhead = _TENSOR_BYTES if hasattr(value, "grad_fn") else 112
            return size + overhead + nodes * NODE_BYTES
        parts: Any = value if issubclass(type(value), CONTAINERS) else attributes(value)
        parts = list(parts.values() if isinstance(parts, dict) else parts)
        some = parts[: _SAMPLED_RUNS * _RUN_ITEMS]
        inside = sum(self.weigh(part, depth + 1) for part in some)
        return sys.getsizeof(value) + inside * len(parts) / max(len(some), 1)
