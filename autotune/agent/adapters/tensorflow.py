"""Counts TensorFlow's updates: in a session's graph, in eager code and in a ``tf.function``.

An optimiser that is called during tracing marks the graph, and each call of a marked graph counts.
The samples are the rows of the last layer, which is the first whose gradient is computed.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import math
import re
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from ..notes import call_site
from ..probe import forwards, state, updates
from ..probe.updates import call_counted, call_network, call_update
from ..profiler.work import DATASET, REVERB, TENSORFLOW, starts_threads

_LAYERS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Conv2D")
_APPLIES = re.compile("(Resource)?(Sparse)?Apply")
_CONTROL_FLOW = re.compile("(Cond|While)\\w*FuncGraph")
_MARKS = "_autotune_steps"  # the attribute of a graph that has its _Steps, by optimiser
_MOST_CACHED_FETCHES = 1000


@dataclass(frozen=True)
class _Steps:
    """What one call of a graph does with one optimiser."""

    optimiser: Any
    rows: int  # 0 if the graph leaves the size of the batch open
    count: int | None  # None if that depends on a tf.cond or a tf.while_loop


class _Thread(threading.local):
    rows: int | None = None  # of the first gradient since the last step of an optimiser
    last_rows = 0
    is_applying = False


_thread = _Thread()
_ops: Any = None


def attach(tf: ModuleType) -> None:
    global _ops
    _ops = importlib.import_module("tensorflow.python.framework.ops")
    function = importlib.import_module("tensorflow.python.eager.function").ConcreteFunction
    session = importlib.import_module("tensorflow.python.client.session").BaseSession
    gradients = [
        record for name, record in _ops._gradient_registry._registry.items() if name in _LAYERS
    ]
    # Nothing is changed until all of it has been found.
    call, run, watched = (
        function._call_flat,
        session.run,
        [_sized(record["type"]) for record in gradients],
    )
    function._call_flat, session.run = _watched_call(call), _watched_run(run)
    for entry, wrapper in zip(gradients, watched):
        entry["type"] = wrapper
    watch_optimiser(tf.compat.v1.train.Optimizer, "apply_gradients")
    forwards.start()
    if state.trial.profile:
        _watch_threads()


def _watch_threads() -> None:
    context = importlib.import_module("tensorflow.python.eager.context").Context
    iterator = importlib.import_module("tensorflow.python.data.ops.iterator_ops").OwnedIterator
    session = importlib.import_module("tensorflow.python.client.session").BaseSession
    initialize = context.ensure_initialized
    watched = starts_threads(initialize, TENSORFLOW)
    context.ensure_initialized = lambda self: (initialize if self._initialized else watched)(self)
    session.__init__ = starts_threads(session.__init__, TENSORFLOW)
    iterator.__init__ = starts_threads(iterator.__init__, DATASET, lazily=True)


def watch_optimiser(kind: type, method: str) -> None:
    apply, construct = getattr(kind, method), kind.__init__  # type: ignore[misc]

    @functools.wraps(apply)
    def applied(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if _thread.is_applying or _ops is None:  # one optimiser wraps another
            return apply(self, *arguments, **keywords)
        _thread.is_applying = True
        try:
            result = call_update(apply, self, *arguments, **keywords)
        finally:
            _thread.is_applying = False
        state.guarded(_note_application, self)
        return result

    @functools.wraps(construct)
    def constructed(self: Any, *arguments: Any, **keywords: Any) -> None:
        construct(self, *arguments, **keywords)
        names = vars(self)
        rates = (names.get(name) for name in ("_lr", "_learning_rate", "learning_rate"))
        given = (
            keywords.get("learning_rate"),
            names.get("_hyper", {}).get("learning_rate"),
            *rates,
        )
        updates.note_optimiser(next((rate for rate in given if isinstance(rate, float)), None))

    applied.autograph_info__ = constructed.autograph_info__ = None  # type: ignore[attr-defined]
    setattr(kind, method, applied)
    kind.__init__ = constructed  # type: ignore[misc]


def _sized(gradient: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(gradient)
    def sized(op: Any, grad: Any) -> Any:
        if _thread.rows is None:
            shape = tuple(grad.shape) if getattr(grad.shape, "rank", None) else (None, 0)
            sizes = shape[:1] if op.type == "Conv2D" else shape[:-1]
            _thread.rows = math.prod(int(getattr(size, "value", size) or 0) for size in sizes)
        return gradient(op, grad)

    return sized


def _note_application(optimiser: Any) -> None:
    # The gradient of a traced network is built once, and a second optimiser may share a gradient.
    rows = _thread.last_rows = _thread.last_rows if _thread.rows is None else _thread.rows
    _thread.rows = None
    if _ops.inside_function():
        _mark(_Steps(optimiser, rows, 1))
    elif _ops.executing_eagerly_outside_functions():
        updates.book_steps(id(optimiser), rows)


def _mark(steps: _Steps) -> None:
    """Adds to the function that is being traced, which may have this in a branch or a loop."""
    graph = _ops.get_default_graph()
    while _CONTROL_FLOW.fullmatch(type(graph).__name__):
        graph, steps = graph.outer_graph, replace(steps, count=None)
    marks = getattr(graph, _MARKS, {})
    setattr(graph, _MARKS, marks)
    if earlier := marks.get(id(steps.optimiser)):
        steps = replace(steps, count=earlier.count and steps.count and earlier.count + steps.count)
    marks[id(steps.optimiser)] = steps


def _watched_call(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def watched(self: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
        marks = getattr(self._func_graph, _MARKS, None)
        if not marks:
            if forwards.watching:
                return call_network(call, self, inputs, *arguments, **keywords)
            return call(self, inputs, *arguments, **keywords)
        if is_traced := _ops.inside_function():
            for steps in marks.values():
                state.guarded(_mark, steps)
        if is_traced or updates.this_round.is_counted_above:
            return call_update(call, self, inputs, *arguments, **keywords)
        before = [
            0 if marked.count else _steps_taken(marked.optimiser) for marked in marks.values()
        ]
        result = call_update(call, self, inputs, *arguments, **keywords)
        state.guarded(_book_call, marks, before, inputs)
        return result

    return watched


def _book_call(marks: dict[int, _Steps], before: list[int], inputs: Any) -> None:
    for (key, steps), earlier in zip(marks.items(), before):
        count = steps.count or _steps_taken(steps.optimiser) - earlier
        updates.book_steps(key, steps.rows or _rows_of(inputs), count)


def _rows_of(inputs: Any) -> int:
    shapes = (tensor.shape for tensor in inputs if tensor.dtype.is_numpy_compatible)
    return max((shape[0] for shape in shapes if shape.rank), default=0)


def _steps_taken(optimiser: Any) -> int:
    """Keras's optimisers, and Sonnet's Adam, count their steps in a variable."""
    for name in ("iterations", "step"):
        if hasattr(counter := getattr(optimiser, name, None), "numpy"):
            return int(counter.numpy())  # type: ignore[union-attr]
    state.report_gap(f"{type(optimiser).__name__} steps in a tf.cond or loop, and keeps no count")
    return 0


def _watched_run(run: Callable[..., Any]) -> Callable[..., Any]:
    known: dict[object, tuple[Any, Any]] = {}  # each keeps its fetches, for their ids
    versions: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    @functools.wraps(run)
    def watched(self: Any, fetches: Any, feed_dict: Any = None, *others: Any, **keys: Any) -> Any:
        flat = _flat(fetches) if isinstance(fetches, (list, tuple, dict)) else None
        key, call = id(fetches) if flat is None else tuple(map(id, flat)), call_network
        if key not in known:
            if len(known) > _MOST_CACHED_FETCHES:
                known.clear()
            flat = [fetches] if flat is None else flat
            known[key] = flat, _trained_by(self.graph, flat)
            if versions.get(self, self.graph.version) != self.graph.version:
                call = call_changed_graph
            versions[self] = self.graph.version
        trained = known[key][1]
        if not trained and not forwards.watching:
            return run(self, fetches, feed_dict, *others, **keys)
        if not trained:
            return call(run, self, fetches, feed_dict, *others, **keys)
        result = call_update(run, self, fetches, feed_dict, *others, **keys)
        state.guarded(_book_run, trained, feed_dict or {})
        return result

    return watched


def _flat(fetches: Any) -> list[Any]:
    """TensorFlow's own flatten sorts a dict's keys, which a session does not ask of them."""
    if not isinstance(fetches, (list, tuple, dict)):
        return [fetches]
    parts = fetches.values() if isinstance(fetches, dict) else fetches
    return [fetch for part in parts for fetch in _flat(part)]


def call_changed_graph(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """The profiler knows it by its name: this run is of ops that were added since the last."""
    return function(*arguments, **keywords)


def _trained_by(graph: Any, fetches: list[Any]) -> tuple[str, int] | None:
    """A name for the variables that these fetches train, and the static size of their batch."""
    try:
        elements = [graph.as_graph_element(fetch) for fetch in fetches]
    except Exception:  # such as a sparse tensor; the session says if it is wrong
        elements = [
            fetch for fetch in fetches if hasattr(fetch, "op") or hasattr(fetch, "control_inputs")
        ]
    waiting = [getattr(element, "op", element) for element in elements]
    seen, applied, rows = set(waiting), [], 0
    while waiting:
        op = waiting.pop()
        if _APPLIES.match(op.type):
            applied.append(op.name)
        elif op.type in _LAYERS and "gradients" not in op.name and op.outputs[0].shape.rank:
            rows = rows or op.outputs[0].shape.as_list()[0] or 0
        earlier = {*op.control_inputs, *(tensor.op for tensor in op.inputs)} - seen
        seen |= earlier
        waiting += earlier
    return (min(applied), rows) if applied else None


def _book_run(trained: tuple[str, int], feeds: dict[Any, Any]) -> None:
    name, rows = trained
    for feed in () if rows else feeds.values():
        if isinstance(feed, (list, tuple)) or getattr(feed, "ndim", None):
            rows = max(rows, len(feed))
    updates.book_steps(name, rows)


# Counts the updates of Keras's fit and train_on_batch, and watches its optimisers.
# Keras 2, tf_keras and Keras 3 each keep these classes in other modules.

# Each base class of the optimisers, with the method through which all of their steps go.
_OPTIMISERS = {
    "BaseOptimizer": "apply",
    "_BaseOptimizer": "apply_gradients",
    "OptimizerV2": "apply_gradients",
}
_DEFAULT_BATCH = 32


def attach_keras(module: ModuleType) -> None:
    classes = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and value.__module__ in (module.__name__, "keras")
    }
    for name in classes.keys() & _OPTIMISERS.keys():
        watch_optimiser(classes[name], _OPTIMISERS[name])
    if model := classes.get("Model"):
        model.fit = _counted(model.fit, _work_of_fit)  # type: ignore[attr-defined]
        model.train_on_batch = _counted(model.train_on_batch, _work_of_a_batch)  # type: ignore[attr-defined]
        model.predict = _watched_predict(model.predict)  # type: ignore[attr-defined]
        forwards.start()


def _watched_predict(predict: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(predict)
    def watched(*arguments: Any, **keywords: Any) -> Any:
        return call_network(predict, *arguments, **keywords)

    return watched


def _counted(
    train: Callable[..., Any], work_of: Callable[[dict[str, Any], Any], tuple[int, int]]
) -> Callable[..., Any]:
    names = list(inspect.signature(train).parameters)

    @functools.wraps(train)
    def counted(*arguments: Any, **keywords: Any) -> Any:
        given = {**dict(zip(names, arguments)), **keywords}
        if not _rows_of_data(
            given.get("x")
        ):  # a dataset or a generator: its graph's calls are counted
            return train(*arguments, **keywords)
        result = call_counted(call_update, train, *arguments, **keywords)
        count, samples = work_of(given, result)
        updates.book_steps(id(arguments[0]), round(samples / max(count, 1)), count)
        return result

    return counted


def _work_of_a_batch(given: dict[str, Any], _: Any) -> tuple[int, int]:
    return 1, _rows_of_data(given["x"])


def _work_of_fit(given: dict[str, Any], history: Any) -> tuple[int, int]:
    """The updates, and the samples of them all."""
    rows = int(_rows_of_data(given["x"]) * (1 - (given.get("validation_split") or 0)))
    batch, epochs = given.get("batch_size") or _DEFAULT_BATCH, len(getattr(history, "epoch", [0]))
    steps = min(math.ceil(rows / batch), given.get("steps_per_epoch") or rows)
    return epochs * steps, epochs * min(rows, steps * batch)


def _rows_of_data(data: Any) -> int:
    """A model may take several inputs, in a list or a dict."""
    if isinstance(data, (dict, list, tuple)) and data:
        first = next(iter(data.values() if isinstance(data, dict) else data))
        return _rows_of_data(first) if hasattr(first, "shape") else len(data)
    shape = getattr(data, "shape", None)
    return int(shape[0] or 0) if shape is not None and len(shape) else 0


# Watches Sonnet's optimisers, whose steps the adapter for TensorFlow then counts.


def attach_sonnet(optimizers: ModuleType) -> None:
    for kind in vars(optimizers).values():
        if isinstance(kind, type) and "apply" in vars(kind):
            watch_optimiser(kind, "apply")


# Shows a diagnosis the Reverb tables, whose memory lies outside Python, and its threads.


def attach_reverb(server: ModuleType) -> None:
    if not state.trial.profile:
        return
    from ..profiler import memory

    construct = server.Table.__init__

    @functools.wraps(construct)
    def constructed(table: Any, *arguments: Any, **keywords: Any) -> None:
        construct(table, *arguments, **keywords)
        site = call_site()

        def holder() -> memory.Holder:
            info = table.info
            made_at = (site["file"], site["line"]) if site else None
            facts = info.name, memory.REVERB_TABLE, 0, info.current_size, info.max_size
            return memory.Holder(*facts, made_at=made_at)

        memory.outside_python.append(holder)

    server.Table.__init__ = starts_threads(constructed, REVERB)
    server.Server.__init__ = starts_threads(server.Server.__init__, REVERB)
